"""Fetching, from a server on the loopback address."""

import gzip
import hashlib
import io
import tarfile
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from types import SimpleNamespace

import pytest

import mrjax as mr
from mrjax.gwas.reference import fetch


def archive(name):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as tar:
        member = tarfile.TarInfo(name)
        member.size = 4
        tar.addfile(member, io.BytesIO(b"data"))
    return packed.getvalue()


CONTENTS = {
    "ld-scores": archive("eur_w_ld_chr/1.l2.M_5_50"),
    "hapmap3": gzip.compress(b"data"),
    "panel": archive("1000G_EUR_Phase3_plink/1000G.EUR.QC.1.bim"),
}


@pytest.fixture
def site(tmp_path, monkeypatch):
    requests = []

    class Handler(SimpleHTTPRequestHandler):
        def log_message(self, *_):
            requests.append(self.path)

    folder, cache = tmp_path / "site", tmp_path / "cache"
    folder.mkdir()
    monkeypatch.setenv("MRJAX_DATA", str(cache))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), partial(Handler, directory=folder)) as server:
        url = f"http://127.0.0.1:{server.server_port}"
        for name, content in CONTENTS.items():
            file = fetch.RESOURCES[name].url.rpartition("/")[2]
            (folder / file).write_bytes(content)
            local = {"url": f"{url}/{file}", "size": len(content), "md5": hashlib.md5(content).hexdigest()}
            monkeypatch.setitem(fetch.RESOURCES, name, fetch.RESOURCES[name]._replace(**local))
        thread = threading.Thread(target=server.serve_forever, args=(0.01,))
        thread.start()
        yield SimpleNamespace(url=url, folder=folder, cache=cache, requests=requests)
        server.shutdown()
        thread.join()


def test_each_file_is_fetched_once_and_then_found(site, cli):
    assert (fetch.cached_ld_scores(), fetch.cached_hapmap3(), fetch.cached_panel()) == (None, None, None)
    assert not site.requests
    first, second = cli("fetch"), cli("fetch")
    assert (first.code, first.out, len(site.requests)) == (0, second.out, 3)
    assert (fetch.cached_ld_scores() / "1.l2.M_5_50").read_text() == "data"
    assert fetch.cached_hapmap3().read_text() == "data"
    assert fetch.cached_panel() == site.cache / "1000G_EUR_Phase3_plink" / "1000G.EUR.QC."
    assert len(list(site.cache.iterdir())) == 3


def test_a_mirror_is_an_address_or_a_folder(site):
    assert mr.fetch("hapmap3", mirror=site.folder.as_posix())["hapmap3"].read_text() == "data"
    (site.folder / "copy").mkdir()
    (site.folder / "eur_w_ld_chr.tar.gz").rename(site.folder / "copy" / "eur_w_ld_chr.tar.gz")
    mr.fetch(["ld-scores"], mirror=f"{site.url}/copy/")
    assert site.requests == ["/copy/eur_w_ld_chr.tar.gz"]


@pytest.mark.parametrize(
    ("content", "message"),
    [(b"wrong", "checksum"), (None, "could not be downloaded: 404"), (bytes(5 << 20), "far larger")],
    ids=["changed", "gone", "huge"],
)
def test_a_bad_download_leaves_nothing(site, content, message):
    file = site.folder / "w_hm3.snplist.gz"
    file.write_bytes(content) if content else file.unlink()
    with pytest.raises(mr.InputError, match=message):
        mr.fetch("hapmap3")
    assert not list(site.cache.iterdir())


def test_an_unknown_name_fetches_nothing(site):
    with pytest.raises(mr.InputError, match="ld-scores, hapmap3, panel"):
        mr.fetch(["panel", "genome"])
    assert not site.requests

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
    requests, agents, faults, pauses = [], set(), [], []

    class Handler(SimpleHTTPRequestHandler):
        def do_GET(self):
            requests.append(self.path)
            agents.add(self.headers["User-Agent"])
            if not faults:
                return super().do_GET()
            self.wfile.write(faults.pop(0))
            return None

        def log_message(self, *_):
            pass

    folder, cache = tmp_path / "site", tmp_path / "cache"
    folder.mkdir()
    monkeypatch.setenv("MRJAX_DATA", str(cache))
    monkeypatch.setattr(fetch, "time", SimpleNamespace(sleep=pauses.append))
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
        yield SimpleNamespace(
            url=url,
            folder=folder,
            cache=cache,
            requests=requests,
            agents=agents,
            faults=faults,
            pauses=pauses,
        )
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
    assert not site.pauses


def test_an_unknown_name_fetches_nothing(site):
    with pytest.raises(mr.InputError, match="ld-scores, hapmap3, panel"):
        mr.fetch(["panel", "genome"])
    assert not site.requests


def test_a_busy_server_and_a_broken_connection_are_tried_again_under_our_own_name(site):
    cut_short = b"HTTP/1.1 200 OK\r\nContent-Length: 24\r\n\r\nhalf"
    site.faults += [b"HTTP/1.1 429 Busy\r\nRetry-After: 7\r\n\r\n", b"", cut_short]
    assert mr.fetch("hapmap3")["hapmap3"].read_text() == "data"
    assert (site.pauses, site.agents) == ([7, 3, 9], {f"mrjax/{mr.__version__}"})

    site.faults += [b"HTTP/1.1 503 Busy\r\n\r\n"] * 5
    with pytest.raises(mr.InputError, match="503"):
        mr.fetch("panel")
    assert len(site.faults) == 1


def test_a_file_may_come_a_byte_at_a_time(site):
    chunks = b"".join(b"1\r\n%c\r\n" % byte for byte in CONTENTS["panel"])
    site.faults.append(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n" + chunks + b"0\r\n\r\n")
    assert mr.fetch("panel")["panel"].with_name("1000G.EUR.QC.1.bim").read_text() == "data"
    assert len(site.requests) == 1

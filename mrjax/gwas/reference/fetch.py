"""Downloading reference data into the user's cache. No other module touches the network."""

import gzip
import os
import shutil
import tarfile
import tempfile
import time
from collections.abc import Iterable
from pathlib import Path
from typing import BinaryIO, NamedTuple

import platformdirs

from mrjax import __version__, progress
from mrjax.errors import InputError
from mrjax.options import require_choice
from mrjax.runtime.outputs import naming

# Zenodo blocks the default of the HTTP library.
USER_AGENT = f"mrjax/{__version__}"
# Seconds before each further try, and the most that a server may ask for.
_PAUSES, _LONGEST_PAUSE = (1, 3, 9), 60
_BUSY = {408, 429, 500, 502, 503, 504}


class Resource(NamedTuple):
    """A download, the file or folder that it unpacks to, and the prefix of the data inside that folder."""

    url: str
    size: int
    md5: str
    unpacked: str
    prefix: str = ""


RESOURCES = {
    "ld-scores": Resource(
        "https://zenodo.org/records/8182036/files/eur_w_ld_chr.tar.gz",
        33_357_890,
        "e2f16343c4cfaa76caa7d0c03d26b489",
        "eur_w_ld_chr",
    ),
    "hapmap3": Resource(
        "https://zenodo.org/records/7773502/files/w_hm3.snplist.gz",
        5_221_397,
        "153ecc2bcfa740afafe656e6a384d769",
        "w_hm3.snplist",
    ),
    "panel": Resource(
        "https://zenodo.org/records/10515792/files/1000G_Phase3_plinkfiles.tgz",
        288_277_344,
        "a7773ab485827b533cb300c76356d76b",
        "1000G_EUR_Phase3_plink",
        "1000G.EUR.QC.",
    ),
}


def cache_folder() -> Path:
    """Where reference data are kept: ``$MRJAX_DATA``, or the user's cache."""
    chosen = os.environ.get("MRJAX_DATA")
    return Path(chosen).expanduser() if chosen else platformdirs.user_cache_path("mrjax") / "reference"


def cached_ld_scores() -> Path | None:
    """The folder of European LD scores, if it has been fetched."""
    return _cached("ld-scores")


def cached_hapmap3() -> Path | None:
    """The list of HapMap3 SNPs, if it has been fetched."""
    return _cached("hapmap3")


def cached_panel() -> Path | None:
    """The prefix of the 1000 Genomes panel's files, up to the chromosome, if it has been fetched."""
    return _cached("panel")


def fetch(names: str | Iterable[str] = tuple(RESOURCES), *, mirror: str | None = None) -> dict[str, Path]:
    """Download reference data, check it and unpack it, unless that was done before.

    Parameters
    ----------
    names
        Any of ``"ld-scores"`` (European, from 1000 Genomes), ``"hapmap3"`` (the SNP list) and ``"panel"``
        (1000 Genomes Europeans, for clumping). All are on GRCh37.
    mirror
        A web address or a folder that holds the same files under the same names.

    Returns
    -------
    dict
        The path of each, by its name.

    Raises
    ------
    InputError
        If a file has the wrong checksum or cannot be downloaded. A busy server or a broken connection is
        tried four times.

    Examples
    --------
    >>> mr.fetch("ld-scores")  # doctest: +SKIP
    """
    wanted = [names] if isinstance(names, str) else list(names)
    for name in wanted:
        require_choice("A reference", name, RESOURCES)
    for name in wanted:
        if not _cached(name):
            _install(RESOURCES[name], mirror)
    return {name: cache_folder() / RESOURCES[name].unpacked / RESOURCES[name].prefix for name in wanted}


def _cached(name: str) -> Path | None:
    unpacked = cache_folder() / RESOURCES[name].unpacked
    return unpacked / RESOURCES[name].prefix if unpacked.exists() else None


def _install(resource: Resource, mirror: str | None) -> None:
    """Unpack in a scratch folder and rename, so that what is in the cache is always whole."""
    cache, name = cache_folder(), resource.url.rpartition("/")[2]
    cache.mkdir(parents=True, exist_ok=True)
    with (
        naming(cache / resource.unpacked),
        tempfile.TemporaryDirectory(dir=cache, prefix=".fetch-") as folder,
    ):
        scratch = Path(folder)
        archive = _verified(resource, name, mirror, scratch)
        unpacked = scratch / resource.unpacked
        with progress.task(f"Unpacking {name}"):
            if name.endswith((".tar.gz", ".tgz")):
                with tarfile.open(archive) as tar:
                    tar.extraction_filter = getattr(tarfile, "data_filter", None)  # From Python 3.11.4.
                    tar.extractall(scratch)
            else:
                with gzip.open(archive) as source, unpacked.open("wb") as target:
                    shutil.copyfileobj(source, target)
        if not unpacked.exists():
            raise InputError(f"{name} does not hold {resource.unpacked}.")
        # Nothing is ever replaced. Another process may have fetched it meanwhile.
        if not os.path.lexists(cache / resource.unpacked):
            unpacked.rename(cache / resource.unpacked)


def _verified(resource: Resource, name: str, mirror: str | None, scratch: Path) -> Path:
    """The archive, from a folder or downloaded into ``scratch``, once its checksum is right."""
    import pooch

    if mirror and "://" not in mirror:
        archive = Path(mirror).expanduser() / name
        source = str(archive)
        if not (archive.is_file() and os.access(archive, os.R_OK)):
            raise InputError(f"There is no file {archive} that can be read. It comes from {resource.url}.")
    else:
        source, archive = f"{mirror.rstrip('/')}/{name}" if mirror else resource.url, scratch / name
        _download(source, archive, resource.size)
    if (found := pooch.file_hash(archive, "md5")) != resource.md5:
        raise InputError(f"{source} has the MD5 checksum {found}, not {resource.md5}, so it was not used.")
    return archive


def _download(url: str, path: Path, size: int) -> None:
    """Download a file of ``size`` bytes, and try again after a failure that may pass."""
    import pooch
    import requests

    download = pooch.HTTPDownloader(headers={"User-Agent": USER_AGENT}, chunk_size=1 << 18, timeout=60)
    for pause in (*_PAUSES, None):
        try:
            with progress.task(f"Downloading {path.name}", size) as advance, path.open("wb") as file:
                download(url, _CountedFile(file, advance, url, size), None)
            return
        except requests.RequestException as error:
            response = error.response
            lasting = isinstance(error, ValueError | requests.exceptions.SSLError)  # Such as a bad address.
            if pause is None or lasting or (response is not None and response.status_code not in _BUSY):
                raise _failure(url, error) from None
            asked = "" if response is None else response.headers.get("Retry-After", "")
            seconds = min(int(asked), _LONGEST_PAUSE) if asked.isdecimal() else pause
            progress.tell(f"The download failed: {error}. Trying again in {seconds} s")
            time.sleep(seconds)


def _failure(url: str, reason: object) -> InputError:
    return InputError(
        f"{url} could not be downloaded: {reason}. Get the file some other way, and name its folder with "
        "mirror= or `mrjax fetch --mirror FOLDER`."
    )


class _CountedFile:
    """Reports the bytes that arrive, which pooch does not, and ends a download that outgrows the file."""

    def __init__(self, file: BinaryIO, advance: progress.Advance, url: str, size: int) -> None:
        self._file, self._advance, self._url, self._limit = file, advance, url, 2 * size + (1 << 22)
        self.flush = file.flush

    def write(self, chunk: bytes) -> None:
        self._advance(self._file.write(chunk))
        if self._file.tell() > self._limit:
            raise _failure(self._url, "it is far larger than the file expected")

"""Finished work on disk, named by everything that determined it, so that nothing stale is ever found."""

import hashlib
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import pandas as pd
import pyarrow.parquet as pq

from mrjax.frames import from_arrow
from mrjax.runtime.files import StrPath, atomic


class Checkpoints:
    """Tables with a column ``key``. The rows of a key are added at once, so all are there or none."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._files: dict[str, Path] = {}
        for path in sorted(folder.glob("[!.]*.parquet")):
            # A file is named by its checksum. One that was cut short or damaged is work to do again.
            if path.stem == hashlib.sha256(path.read_bytes()).hexdigest():
                self._files |= dict.fromkeys(pd.read_parquet(path, columns=["key"])["key"].unique(), path)

    def __contains__(self, key: str) -> bool:
        return key in self._files

    def add(self, rows: pd.DataFrame) -> None:
        content = rows.to_parquet(index=False)
        path = self.folder / f"{hashlib.sha256(content).hexdigest()}.parquet"
        with atomic(path) as scratch:
            scratch.write_bytes(content)
        self._files |= dict.fromkeys(rows["key"].unique(), path)

    def rows(self, keys: Iterable[str]) -> pd.DataFrame:
        """The rows of these keys, in their order. A key that is given twice counts once."""
        order = pd.Index(list(dict.fromkeys(keys)))
        by_file: dict[Path, list[str]] = {}
        for key in order:
            by_file.setdefault(self._files[key], []).append(key)
        tables = [
            from_arrow(pq.read_table(path, filters=[("key", "in", own)])) for path, own in by_file.items()
        ]
        rows = pd.concat(tables, ignore_index=True) if tables else pd.DataFrame({"key": order})
        return rows.take(order.get_indexer(rows["key"]).argsort(kind="stable")).reset_index(drop=True)


@contextmanager
def checkpoints(out: StrPath | None) -> Iterator[Checkpoints]:
    """Those in the results folder ``out``, or else ones that last for this block."""
    if out is None:
        with tempfile.TemporaryDirectory(prefix="mrjax-") as folder:
            yield Checkpoints(Path(folder))
        return
    resume = Path(out).expanduser().resolve() / ".resume"
    resume.mkdir(parents=True, exist_ok=True)
    yield Checkpoints(resume)

"""Writing files so that each appears whole or not at all."""

import hashlib
import json
import math
import secrets
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mrjax.errors import InputError
from mrjax.runtime.threads import prefetch_map

if TYPE_CHECKING:
    import pandas as pd

StrPath = str | PathLike[str]


@contextmanager
def atomic(path: StrPath) -> Iterator[Path]:
    """Yield a scratch path with the same suffixes, which replaces ``path`` if the block succeeds."""
    target = Path(path)
    target.parent.mkdir(parents=True, exist_ok=True)
    scratch = target.with_name(f".{secrets.token_hex(4)}.{target.name}")
    try:
        yield scratch
        scratch.replace(target)
    finally:
        scratch.unlink(missing_ok=True)


@contextmanager
def staged(folder: StrPath, stale: Iterable[str] = ()) -> Iterator[Path]:
    """Yield a scratch folder whose files move into ``folder`` if the block succeeds.

    Files named in ``stale`` are then removed from ``folder``, unless the block wrote them anew.
    """
    target = Path(folder)
    target.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=target, prefix=".") as scratch:
        yield Path(scratch)
        written = [file.replace(target / file.name).name for file in Path(scratch).iterdir()]
    for name in set(stale) - set(written):
        (target / name).unlink(missing_ok=True)


def require_folder(out: StrPath, without: str | None = None) -> None:
    """Refuse a file, or a folder with the record ``without`` of a command whose files would be lost."""
    if Path(out).exists() and not Path(out).is_dir():
        raise InputError(f"out (--out) names a folder, but {out} is a file.")
    if without and Path(out, without).exists():
        raise InputError(f"{out} holds the results of a {Path(without).stem}. Choose another out folder.")


def checksums(paths: Sequence[Path]) -> dict[str, str]:
    """Each file's SHA-256."""

    def sha256(path: Path) -> str:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()

    return dict(zip(map(str, paths), prefetch_map(sha256, paths), strict=True))


def write_table(table: "pd.DataFrame", path: StrPath) -> None:
    """Write a tab-separated table. Text that a spreadsheet would run as a formula gets a leading ``'``."""
    formula = r"^([=@\t\r]|[+-].)"
    text = table.select_dtypes(include=["object", "string", "category"])
    safe = table.copy()
    for name in text:
        safe[name] = text[name].astype("str").str.replace(formula, r"'\1", regex=True)
    safe.columns = safe.columns.astype("str").str.replace(formula, r"'\1", regex=True)
    with atomic(path) as scratch:
        safe.to_csv(scratch, sep="\t", index=False, na_rep="NA")


def to_json(content: Any) -> str:
    """Strict JSON. Arrays become lists, paths become text, and numbers that are not finite become null."""

    def plain(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: plain(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [plain(item) for item in value]
        if hasattr(value, "tolist"):
            return plain(value.tolist())
        return None if isinstance(value, float) and not math.isfinite(value) else value

    return json.dumps(plain(content), indent=2, default=str)


def write_json(content: Any, path: StrPath) -> None:
    with atomic(path) as scratch:
        scratch.write_text(to_json(content) + "\n", encoding="utf-8")

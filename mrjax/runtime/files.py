"""Writing tables and JSON, and the checksums of inputs."""

import hashlib
import json
import math
import secrets
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mrjax.runtime.outputs import StrPath as StrPath
from mrjax.runtime.outputs import naming, output_file
from mrjax.runtime.threads import prefetch_map

if TYPE_CHECKING:
    import pandas as pd


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a scratch path that replaces ``path`` if the block succeeds.

    This is for caches and checkpoints. Anything that the user names goes through ``outputs.output_file``.
    """
    scratch = path.with_name(f".{secrets.token_hex(4)}.{path.name}")
    with naming(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield scratch
            scratch.replace(path)
        finally:
            scratch.unlink(missing_ok=True)


def checksums(paths: Sequence[Path]) -> dict[str, str]:
    """Each file's SHA-256."""

    def sha256(path: Path) -> str:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()

    return dict(zip(map(str, paths), prefetch_map(sha256, paths), strict=True))


def write_table(table: "pd.DataFrame", path: StrPath) -> None:
    """Write a tab-separated table. Text that a spreadsheet would run as a formula gets a leading ``'``."""
    from mrjax.frames import TEXT

    formula = r"^([=@\t\r]|[+-].)"
    text = table.select_dtypes(include=["object", "string", "category"])
    safe = table.copy()
    for name in text:
        safe[name] = text[name].astype(TEXT).str.replace(formula, r"'\1", regex=True)
    safe.columns = safe.columns.astype(TEXT).str.replace(formula, r"'\1", regex=True)
    with output_file(path, "table") as scratch:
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


def write_json(content: Any, path: StrPath, kind: str = "record") -> None:
    """Write ``to_json(content)``."""
    with output_file(path, kind) as scratch:
        scratch.write_text(to_json(content) + "\n", encoding="utf-8")

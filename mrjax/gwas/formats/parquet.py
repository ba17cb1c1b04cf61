"""Parquet files: any table of summary statistics, and our own, which carry their description."""

import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from mrjax.errors import InputError
from mrjax.gwas.ledger import Ledger, Step
from mrjax.gwas.study import COLUMNS, Gwas

FORMAT_VERSION = 1
_KEY = b"mrjax"
_FACTS = ("layout", "name", "scale", "n_kind", "case_share", "build", "effect_column")


def is_parquet(path: Path) -> bool:
    """Whether a file starts as Parquet files do."""
    with path.open("rb") as file:
        return file.read(4) == b"PAR1"


def write_parquet(gwas: Gwas, path: Path) -> None:
    """Write the variants, with the rest of ``gwas`` as metadata."""
    facts = {name: getattr(gwas, name) for name in (*_FACTS, "remarks", "all_positive")}
    facts |= {"format_version": FORMAT_VERSION, "ledger": [asdict(step) for step in gwas.ledger.steps]}
    table = pa.Table.from_pandas(gwas.variants[list(COLUMNS)], preserve_index=False, nthreads=1)
    for allele in ("effect_allele", "other_allele"):  # Else each row group repeats every indel of the file.
        table = table.set_column(COLUMNS.index(allele), allele, table[allele].cast(pa.string()))
    pq.write_table(
        table.replace_schema_metadata({_KEY: json.dumps(facts)}),
        path,
        compression="zstd",
        row_group_size=1 << 18,
        use_dictionary=["chrom", "effect_allele", "other_allele", "n"],
        write_page_checksum=True,
    )


class ParquetTable:
    """A table in a Parquet file. ``facts`` holds the ``Gwas`` attributes that ``write_parquet`` saved."""

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            schema = pq.read_schema(path)
        except (pa.ArrowException, OSError) as error:
            raise self._corrupt(error) from None
        self.names = schema.names
        self.facts: dict[str, Any] = {}
        if saved := json.loads((schema.metadata or {}).get(_KEY, "{}")):
            if saved.get("format_version") != FORMAT_VERSION:
                raise InputError(
                    f"{path} has format version {saved.get('format_version')}, and this mrjax reads version "
                    f"{FORMAT_VERSION}. Upgrade mrjax, or format the original file again."
                )
            self.facts = {name: saved[name] for name in _FACTS}
            self.facts["remarks"] = tuple(saved.get("remarks", ()))
            self.facts["all_positive"] = saved.get("all_positive", False)
            self.facts["ledger"] = Ledger(tuple(Step(**step) for step in saved["ledger"]))

    def batches(self, columns: Sequence[int], advance: Callable[[float], None]) -> Iterator[list[pa.Array]]:
        """The cells of some columns, as floats or text, a batch at a time."""
        names = [self.names[i] for i in columns]
        try:
            with pq.ParquetFile(self.path, page_checksum_verification=True, pre_buffer=False) as file:
                share = self.path.stat().st_size / max(file.metadata.num_rows, 1)
                for batch in file.iter_batches(1 << 17, columns=names, use_threads=False):
                    advance(share * batch.num_rows)
                    yield [_plain(batch[name]) for name in names]
        except (pa.ArrowException, OSError) as error:
            raise self._corrupt(error) from None

    def _corrupt(self, error: Exception) -> InputError:
        return InputError(f"{self.path} is a truncated or corrupt Parquet file ({error}).")


def _plain(cells: pa.Array) -> pa.Array:
    numeric = pa.types.is_floating(cells.type) or pa.types.is_integer(cells.type)
    return cells if numeric else cells.cast(pa.string())

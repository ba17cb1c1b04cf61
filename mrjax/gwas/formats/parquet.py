"""Parquet files: any table of summary statistics, and our own, which carry their description."""

import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from mrjax.errors import InputError
from mrjax.gwas.formats.parquet_index import GROUP_ROWS, read_index, write_index
from mrjax.gwas.io.cells import Rows
from mrjax.gwas.io.keys import Lookup, site_keys
from mrjax.gwas.ledger import Ledger, Step
from mrjax.gwas.study import COLUMNS, Gwas
from mrjax.runtime.threads import prefetch_map

FORMAT_VERSION = 1
_KEY = b"mrjax"
_FACTS = ("layout", "name", "scale", "n_kind", "case_share", "build", "effect_column")
_COMPRESSED = ("snp", "eaf", "beta", "se", "maf", "info")
_BATCH_ROWS, _MAX_LOOKUPS = 1 << 17, 100_000
# A look-up also reads 4,096 rows from across the file, for the checks of the study and of its genome build.
_SAMPLED_GROUPS, _SAMPLE_STEP = 16, 8


class _Wanted(NamedTuple):
    """The row ``groups`` to read, and in those the file's ``rows`` and the rows at ``sites``."""

    groups: Rows
    rows: Rows
    sites: Rows


def is_parquet(path: Path) -> bool:
    """Whether a file starts as Parquet files do."""
    with path.open("rb") as file:
        return file.read(4) == b"PAR1"


def write_parquet(gwas: Gwas, path: Path) -> None:
    """Write the variants, with the rest of ``gwas`` as metadata, and an index for looking variants up."""
    facts = {name: getattr(gwas, name) for name in (*_FACTS, "remarks", "all_positive")}
    facts |= {"format_version": FORMAT_VERSION, "ledger": [asdict(step) for step in gwas.ledger.steps]}
    table = pa.Table.from_pandas(gwas.variants[list(COLUMNS)], preserve_index=False, nthreads=1)
    for allele in ("effect_allele", "other_allele"):  # Else each row group repeats every indel of the file.
        table = table.set_column(COLUMNS.index(allele), allele, table[allele].cast(pa.string()))
    table = table.replace_schema_metadata({_KEY: json.dumps(facts)})
    with (
        path.open("w+b") as file,
        pq.ParquetWriter(
            file,
            table.schema,
            # The other columns would hardly shrink, so compressing them would only cost time.
            compression={name: "zstd" if name in _COMPRESSED else "none" for name in COLUMNS},
            use_dictionary=["chrom", "effect_allele", "other_allele", "n"],
            column_encoding={"pos": "DELTA_BINARY_PACKED"},
            write_statistics=["chrom", "pos"],
            write_page_checksum=True,
        ) as writer,
    ):
        writer.write_table(table, GROUP_ROWS)
        write_index(gwas.variants, file, writer)


class ParquetTable:
    """A table in a Parquet file. ``facts`` holds the ``Gwas`` attributes that ``write_parquet`` saved.

    ``unread`` counts the rows that ``narrow_to`` has ruled out.
    """

    def __init__(self, path: Path) -> None:
        self.path, self.unread = path, 0
        self._wanted: _Wanted | None = None
        try:
            self._metadata = pq.read_metadata(path)
            # Asking the metadata for it would make a cycle, which holds tens of megabytes until a collection.
            schema = pq.ParquetSchema(self._metadata).to_arrow_schema()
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

    def narrow_to(self, ids: pa.Array, sites: Rows, unnamed_sites: Rows) -> bool:
        """Have ``batches`` give only the rows that a short list may match, and a sample of the others.

        Rows match by ID, or by site if they have no rsID or the list's variant is among those without.
        Returns False if the file has no index, or the list is too long for that to help.
        """
        groups = self._metadata.num_row_groups
        if not self.facts or groups <= _SAMPLED_GROUPS or len(ids) > _MAX_LOOKUPS:
            return False
        if (index := read_index(self.path, self._metadata)) is None:
            return False
        sampled = np.linspace(0, groups - 2, _SAMPLED_GROUPS).astype(int)
        sample = sampled[:, None] * GROUP_ROWS + np.arange(0, GROUP_ROWS, _SAMPLE_STEP)
        rows = np.union1d(index.rows_of(ids), sample)
        sites = sites[sites > 0] if index.has_unnamed else unnamed_sites
        self._wanted = _Wanted(np.union1d(rows // GROUP_ROWS, index.groups_at(sites)), rows, sites)
        return True

    def batches(self, columns: Sequence[int], advance: Callable[[float], None]) -> Iterator[list[pa.Array]]:
        """The cells of some columns, as floats or text, a batch at a time."""
        names = [self.names[i] for i in columns]
        try:
            if self._wanted:
                table = self._look_up(names, self._wanted)
                yield [_plain(table[name].combine_chunks()) for name in names]
                return
            with self._open() as file:
                share = self.path.stat().st_size / max(file.metadata.num_rows, 1)
                for batch in file.iter_batches(_BATCH_ROWS, columns=names, use_threads=False):
                    advance(share * batch.num_rows)
                    yield [_plain(batch[name]) for name in names]
        except (pa.ArrowException, OSError) as error:
            raise self._corrupt(error) from None

    def _open(self) -> pq.ParquetFile:
        return pq.ParquetFile(
            self.path, metadata=self._metadata, page_checksum_verification=True, pre_buffer=False
        )

    def _look_up(self, names: list[str], wanted: _Wanted) -> pa.Table:
        at_site = Lookup(wanted.sites)

        def read(groups: Rows) -> pa.Table:
            with self._open() as file:
                table = file.read_row_groups(groups.tolist(), names, use_threads=False)
            own = wanted.rows[np.isin(wanted.rows // GROUP_ROWS, groups)]
            rows = np.searchsorted(groups, own // GROUP_ROWS) * GROUP_ROWS + own % GROUP_ROWS
            if len(wanted.sites) and {"chrom", "pos"} <= set(names):
                sites = site_keys(table["chrom"].to_numpy(), table["pos"].to_numpy())
                rows = np.union1d(rows, np.flatnonzero(at_site.find(sites) >= 0))
            return table.take(rows)

        parts = np.array_split(wanted.groups, 1 + len(wanted.groups) * GROUP_ROWS // _BATCH_ROWS)
        table = pa.concat_tables(prefetch_map(read, parts))
        self.unread = self._metadata.num_rows - table.num_rows
        return table

    def _corrupt(self, error: Exception) -> InputError:
        return InputError(f"{self.path} is a truncated or corrupt Parquet file ({error}).")


def _plain(cells: pa.Array) -> pa.Array:
    numeric = pa.types.is_floating(cells.type) or pa.types.is_integer(cells.type)
    return cells if numeric else cells.cast(pa.string())

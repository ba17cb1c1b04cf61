"""An index inside a cleaned Parquet file, with which a few variants are read without the others.

Parquet allows bytes between the last row group and the footer, as its own Bloom filters are stored, and
other readers pass over them. Ours hold 32 bits of a hash of each row's ID, and each row group's range of
positions. The footer says where they are.
"""

import hashlib
import json
from io import BufferedRandom
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from isal.isal_zlib import crc32
from numpy.typing import NDArray

from mrjax.gwas.io.cells import Rows
from mrjax.gwas.io.keys import as_text, at_id_positions, id_keys, is_rsid, site_keys, table_sites, tidy_ids

# A look-up decodes a whole group for each variant, and smaller groups would slow the reading of all.
GROUP_ROWS = 2048
KEY = b"mrjax.index"
# To be raised if the layout or ``id_keys`` changes. A file with another version is read whole.
_VERSION = 1


class Index(NamedTuple):
    """A file's ``hashes`` by row, its ``ranges`` of site keys by row group, and whether it lacks any rsID."""

    hashes: NDArray[np.uint32]
    ranges: NDArray[np.int64]
    has_unnamed: bool

    def rows_of(self, ids: pa.Array) -> Rows:
        """The rows that have these IDs, and now and then another."""
        wanted = _hashes(ids)
        # Half of the bits rule out most rows, by a table that fits in the processor's cache.
        possible = np.zeros(1 << 16, bool)
        possible[wanted.view("<u2")[::2]] = True
        halves, step = self.hashes.view("<u2")[::2], 1 << 16
        rows = np.concatenate(
            [
                start + np.flatnonzero(possible.take(halves[start : start + step]))
                for start in range(0, len(halves), step)
            ]
        )
        return rows[np.isin(self.hashes[rows], wanted)]

    def groups_at(self, sites: Rows) -> Rows:
        """The row groups that may have any of these site keys."""
        ordered = np.sort(sites)
        return np.flatnonzero(
            np.searchsorted(ordered, self.ranges[1], "right") > np.searchsorted(ordered, self.ranges[0])
        )


def write_index(variants: pd.DataFrame, file: BufferedRandom, writer: pq.ParquetWriter) -> None:
    """Add the index, once all rows have been written to ``file``, which is open for reading too."""
    if variants.empty or at_id_positions(variants) is not None:  # Such a file has two positions for each row.
        return
    ids, sites = tidy_ids(as_text(variants["snp"])), site_keys(*table_sites(variants))
    starts = np.arange(0, len(sites), GROUP_ROWS)
    lowest = np.minimum.reduceat(np.where(sites > 0, sites, np.iinfo(np.int64).max), starts)
    content = np.array([lowest, np.maximum.reduceat(sites, starts)], "<i8").tobytes() + _hashes(ids).tobytes()
    file.seek(0)
    facts = {"version": _VERSION, "rows_sha256": hashlib.file_digest(file, "sha256").hexdigest()}
    facts |= {"offset": file.tell(), "crc32": crc32(content), "has_unnamed": not is_rsid(ids).all()}
    file.write(content)
    writer.add_key_value_metadata({KEY: json.dumps(facts)})


def read_index(path: Path, metadata: pq.FileMetaData) -> Index | None:
    """A file's index. None if it has none, or if that is damaged or was left from before a rewriting."""
    facts = json.loads((metadata.metadata or {}).get(KEY, "{}"))
    groups, rows = metadata.num_row_groups, metadata.num_rows
    size = 16 * groups + 4 * rows
    if (
        facts.get("version") != _VERSION
        or facts["offset"] + size + metadata.serialized_size + 8 != path.stat().st_size
    ):
        return None
    content = np.asarray(np.memmap(path, np.uint8, "r", facts["offset"], size))
    if crc32(content.data) != facts["crc32"]:
        return None
    return Index(
        content[16 * groups :].view("<u4"),
        content[: 16 * groups].view("<i8").reshape(2, -1),
        facts["has_unnamed"],
    )


def footer_checksum(path: Path) -> str | None:
    """The SHA-256 of an indexed file's footer, which holds that of its rows. None for any other file."""
    with path.open("rb") as file:
        size = file.seek(0, 2)
        file.seek(max(size - 8, 0))
        end = file.read()
        if end[4:] != b"PAR1" or (length := int.from_bytes(end[:4], "little") + 8) > size:
            return None
        file.seek(size - length)
        footer = file.read()
    return f"footer:{hashlib.sha256(footer).hexdigest()}" if KEY in footer else None


def _hashes(ids: pa.Array) -> NDArray[np.uint32]:
    return id_keys(ids).astype("<u4")

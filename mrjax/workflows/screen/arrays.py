"""The arrays and tables of a screen, which its jobs map from a shared folder instead of holding them."""

import json
import shutil
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from mrjax.errors import InputError
from mrjax.frames import from_arrow
from mrjax.gwas.harmonise.excerpt import Excerpt
from mrjax.gwas.harmonise.trait import Trait
from mrjax.gwas.read.reader import Gwas
from mrjax.gwas.reference.panel import Extract
from mrjax.runtime.files import atomic
from mrjax.runtime.outputs import checksum

_COLUMNS = ("alleles", "z", "n", "se", "eaf", "maf")
_NUMBERS = ("typical_n", "variance", "file_rows", "full_precision")
_FACTS = ("name", "scale", "n_kind", "case_share")


@dataclass(frozen=True)
class Arrays:
    """Arrow files in ``folder``, each named by a fingerprint."""

    folder: Path

    def __contains__(self, key: str) -> bool:
        """Whether the file is there and undamaged."""
        try:
            return (self.folder / f"{key}.checksum").read_bytes() == checksum(self.folder / key).encode()
        except FileNotFoundError:
            return False

    def has(self, key: str) -> bool:
        """Whether the file is there, for one that was checked or written earlier in this screen."""
        return (self.folder / key).exists()

    def require_shared(self) -> None:
        if not self.folder.exists():
            raise InputError(f"A worker cannot see {self.folder}. Give an out folder that all workers share.")

    def put_table(self, key: str, table: pd.DataFrame) -> None:
        self._write(key, pa.Table.from_pandas(table, preserve_index=False))

    def table(self, key: str, *, mapped: bool = True) -> pd.DataFrame:
        return from_arrow(self._read(key, mapped=mapped), split_blocks=True)

    def put_excerpt(self, key: str, excerpt: Excerpt) -> None:
        facts = {name: getattr(excerpt.study, name) for name in (*_FACTS, "all_positive", "unusable")}
        numbers = {name: getattr(excerpt, name) for name in (*_NUMBERS, "layout", "rounded")}
        sample = {name: excerpt.sample[name].to_numpy().tolist() for name in excerpt.sample}
        described = {"study": facts, "numbers": numbers, "sample": sample}
        table = pa.Table.from_pandas(excerpt.variants, preserve_index=False, nthreads=1)
        self._write(key, table.replace_schema_metadata({"excerpt": json.dumps(described)}))

    def excerpt(self, key: str) -> Excerpt:
        table = self._read(key)
        described = json.loads(table.schema.metadata[b"excerpt"])
        study = Gwas(from_arrow(table, use_threads=False), **described["study"])
        return Excerpt(study, findings=(), sample=pd.DataFrame(described["sample"]), **described["numbers"])

    def put_trait(self, key: str, trait: Trait) -> None:
        facts = {name: getattr(trait.study, name) for name in _FACTS}
        numbers = {name: getattr(trait, name) for name in _NUMBERS}
        described = {"study": json.dumps(facts), "layout": trait.layout, "numbers": json.dumps(numbers)}
        self._write(key, pa.table({name: getattr(trait, name) for name in _COLUMNS}, metadata=described))

    def trait(self, key: str) -> Trait:
        table = self._read(key)
        described = table.schema.metadata
        return Trait(
            study=Gwas(pd.DataFrame(), **json.loads(described[b"study"])),
            layout=described[b"layout"].decode(),
            **json.loads(described[b"numbers"]),
            **{name: table[name].to_numpy() for name in _COLUMNS},
        )

    def put_panel(self, key: str, extract: Extract) -> None:
        bits = extract.genotypes
        table = pa.Table.from_pandas(extract.sites, preserve_index=False)
        rows = pa.FixedSizeListArray.from_arrays(bits.ravel(), 3 * bits.shape[2])
        self._write(key, table.append_column("genotypes", rows))

    def panel(self, key: str) -> Extract:
        table = self._read(key)
        rows = table["genotypes"].combine_chunks()
        bits = np.reshape(rows.values.to_numpy(), (len(table), 3, rows.type.list_size // 3))
        return Extract(from_arrow(table.drop_columns("genotypes")), bits)

    def clear(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)

    def _write(self, key: str, table: pa.Table) -> None:
        with atomic(self.folder / key) as path, pa.ipc.new_file(path, table.schema) as file:
            file.write_table(table)
        with atomic(self.folder / f"{key}.checksum") as path:
            path.write_text(checksum(self.folder / key))

    def _read(self, key: str, *, mapped: bool = True) -> pa.Table:
        with (pa.memory_map if mapped else pa.OSFile)(str(self.folder / key)) as file:
            return pa.ipc.open_file(file).read_all()

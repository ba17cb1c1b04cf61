"""Simulated files. Each set is written once, by another process so that no row's memory includes it."""

import multiprocessing
import os
import shutil
import subprocess
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from isal import igzip
from pyarrow import csv

import mrjax as mr
from benchmarks import tables
from mrjax.normal import p_of_z

PLINK = "plink1.9"
_CHUNK = 200_000


def stored(write: Callable[..., None], *sizes: int) -> Path:
    """The folder that ``write(folder, *sizes)`` fills."""
    folder = Path(os.environ["MRJAX_BENCHMARK_INPUTS"], "-".join([write.__name__, *map(str, sizes)]))
    if not folder.exists():
        unfinished = folder.with_suffix(".part")
        shutil.rmtree(unfinished, ignore_errors=True)
        unfinished.mkdir()
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            pool.submit(write, unfinished, *sizes).result()
        unfinished.rename(folder)
    return folder


def genome(folder: Path, size: int) -> None:
    from mrjax.simulate.genome import Genome, write_genome

    write_genome(folder, Genome(n_variants=size))


def pair(size: int) -> list[Path]:
    """The exposure, the outcome, the LD scores and the panel."""
    return [
        stored(genome, size) / name for name in ("exposure.tsv.gz", "outcome.regenie.gz", "ld", "panel/chr")
    ]


def imputed_pair(folder: Path, rows: int, size: int) -> None:
    """The pair of ``size`` SNPs, with null variants after each SNP that bring it to so many ``rows``."""
    random, site = np.random.default_rng(0), np.arange(rows) * size // rows
    step = np.arange(rows) - np.searchsorted(site, site)

    def chunks(variants: pd.DataFrame) -> Iterator[pa.Table]:
        for start in range(0, rows, _CHUNK):
            part, after = variants.iloc[site[start : start + _CHUNK]], step[start : start + _CHUNK]
            z = np.where(after, random.standard_normal(len(part)), part["z"])
            numbers = {"beta": z * part["se"], "se": part["se"], "eaf": part["eaf"]}
            new = pa.array(2 * size + start + np.arange(len(part))).cast(pa.string())
            ids = pc.binary_join_element_wise("rs", new, "")
            yield pa.table(
                {
                    "snp": pc.if_else(after > 0, ids, pa.array(part["snp"].tolist())),
                    "chrom": part["chrom"],
                    "pos": part["pos"] + after,
                    **{name: part[name].tolist() for name in ("effect_allele", "other_allele")},
                    **{name: values.astype(np.float32) for name, values in numbers.items()},
                    "p": p_of_z(z),
                    "n": part["n"],
                }
            )

    for source, name in zip(pair(size), ("exposure", "outcome"), strict=False):
        _write_gzipped(folder / f"{name}.tsv.gz", chunks(mr.read_gwas(source).variants))


def _write_gzipped(path: Path, chunks: Iterable[pa.Table]) -> None:
    options = csv.WriteOptions(include_header=False, delimiter="\t", quoting_style="none")
    with igzip.open(path, "wb", compresslevel=2) as file:
        for number, table in enumerate(chunks):
            file.write(b"" if number else "\t".join(table.column_names).encode() + b"\n")
            csv.write_csv(table, file, options)


def sumstats(folder: Path, size: int) -> None:
    """A pair in LDSC's format, with the LD scores in one file as pyldsc needs them."""
    exposure, outcome, scores, _ = pair(size)
    for source, name in ((exposure, "x"), (outcome, "y")):
        mr.write_gwas(mr.read_gwas(source), folder / f"{name}.sumstats.gz")
    parts = [pd.read_csv(scores / f"{number}.l2.ldscore.gz", sep="\t") for number in range(1, 23)]
    compression = {"method": "gzip", "compresslevel": 2}
    pd.concat(parts).to_csv(folder / "all.l2.ldscore.gz", sep="\t", index=False, compression=compression)
    total = sum(float(path.read_text()) for path in scores.glob("*.l2.M_5_50"))
    (folder / "all.l2.M_5_50").write_text(f"{total:.0f}\n")


def one_panel(folder: Path, size: int) -> None:
    """The chromosomes' panels as one, for PLINK."""
    (folder / "list").write_text("".join(f"{pair(size)[3]}{number}\n" for number in range(1, 23)))
    merge = [PLINK, "--merge-list", "list", "--keep-allele-order", "--make-bed", "--out", "all"]
    subprocess.run(merge, cwd=folder, check=True, capture_output=True)


def chain(folder: Path) -> None:
    """A chain that puts 100 new bases after every 100,000 of each chromosome."""
    old, new, blocks = 200_000_000, 200_199_900, "100000\t0\t100\n" * 1999 + "100000\n"
    chains = (f"chain 1 chr{c} {old} + 0 {old} chr{c} {new} + 0 {new} {c}\n{blocks}\n" for c in range(1, 23))
    (folder / "shift.chain").write_text("".join(chains))


def traits(folder: Path, count: int, size: int) -> None:
    from mrjax.simulate.genome import Genome
    from mrjax.simulate.traits import write_traits

    write_traits(folder, count, Genome(n_variants=size), negative_controls=max(1, count // 6))


def instruments(folder: Path, size: int) -> None:
    table, background = tables.for_apss(size)
    table.to_csv(folder / "table.tsv", sep="\t", index=False)
    background.write(folder / "background.json")


def margins(folder: Path, size: int) -> None:
    from mrjax.simulate.margins import margins

    margins(size, invalid=0.3).to_csv(folder / "table.tsv", sep="\t", index=False)


def expression(folder: Path, genes: int) -> None:
    from mrjax.simulate.expression import expression

    study, samples = expression(100, genes, 5), pd.Index([f"s{row}" for row in range(100)], name="sample")
    names = pd.Index([f"g{row}" for row in range(genes)], name="gene")
    pd.DataFrame(study.y.T.round(4), names, samples).to_csv(folder / "expression.tsv", sep="\t")
    pd.DataFrame({"group": study.group}, samples).to_csv(folder / "samples.tsv", sep="\t")


def long_gwas(folder: Path, rows: int) -> None:
    """A gzipped GWAS whose IDs are in no order, as rsIDs are, and a list of 12% of its variants."""
    random, each, listed, bases = np.random.default_rng(0), -(-rows // 22), [], pa.array(list("ACGT"))

    def chunks() -> Iterator[pa.Table]:
        for start in range(0, rows, _CHUNK):
            index = np.arange(start, min(start + _CHUNK, rows))
            z, eaf = random.normal(0, 1.2, len(index)), random.uniform(0.01, 0.99, len(index))
            se, other = (6e5 * eaf * (1 - eaf)) ** -0.5, random.integers(0, 4, len(index))
            numbers = {
                "beta": z * se,
                "standard_error": se,
                "effect_allele_frequency": eaf,
                "p_value": p_of_z(z),
            }
            table = pa.table(
                {
                    "chromosome": index // each + 1,
                    "base_pair_location": index % each * 40 + 10_000,
                    "effect_allele": bases.take((other + random.integers(1, 4, len(index))) % 4),
                    "other_allele": bases.take(other),
                    **{name: values.astype(np.float32) for name, values in numbers.items()},
                    "rsid": pc.binary_join_element_wise(
                        "rs", pa.array(index * 48_271 % 999_999_937 + 1).cast(pa.string()), ""
                    ),
                    "n": random.integers(290_000, 300_000, len(index)),
                }
            )
            yield table
            sites = table.select(["rsid", "chromosome", "base_pair_location"])
            listed.append(sites.filter(random.random(len(index)) < 0.12))

    _write_gzipped(folder / "gwas.tsv.gz", chunks())
    pa.concat_tables(listed).rename_columns(["snp", "chrom", "pos"]).to_pandas().to_parquet(
        folder / "list.parquet"
    )


def cleaned_outcome(folder: Path, rows: int) -> None:
    """The long GWAS as ``mrjax format`` writes it, and a list of 500 of its variants as instruments."""
    gwas = mr.read_gwas(stored(long_gwas, rows) / "gwas.tsv.gz")
    mr.write_gwas(gwas, folder / "gwas.parquet")
    listed = gwas.variants.sample(500, random_state=0).drop(columns=["z", "mlog10p", "maf", "info"])
    z = np.random.default_rng(0).uniform(6, 15, len(listed))
    listed.assign(beta=z * listed["se"]).to_csv(folder / "hits.tsv", sep="\t", index=False)


def linked_outcomes(folder: Path, count: int, rows: int) -> None:
    """A manifest of the list and many outcomes. They are links to one file, to spare the disk."""
    cleaned, names = stored(cleaned_outcome, rows), [f"outcome{number}" for number in range(count)]
    for name in names:
        (folder / f"{name}.parquet").symlink_to(cleaned / "gwas.parquet")
    manifest = {
        "trait": ["hits", *names],
        "path": [cleaned / "hits.tsv", *(f"{name}.parquet" for name in names)],
        "role": ["exposure", *["outcome"] * count],
    }
    pd.DataFrame(manifest).to_csv(folder / "manifest.tsv", sep="\t", index=False)

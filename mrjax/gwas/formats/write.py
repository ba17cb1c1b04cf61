"""Writing a cleaned GWAS once, for reuse."""

from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from isal import igzip
from pyarrow import csv

from mrjax.errors import InputError
from mrjax.frames import TEXT
from mrjax.gwas.formats.parquet import write_parquet
from mrjax.gwas.ledger import Ledger
from mrjax.gwas.study import Gwas
from mrjax.runtime.outputs import StrPath, output_file

KIND = "cleaned GWAS"
_LDSC_ROWS = 1 << 18
_TABS = csv.WriteOptions(include_header=False, delimiter="\t", quoting_style="none")


def write_gwas(gwas: Gwas, path: StrPath) -> Ledger:
    """Write a cleaned GWAS, in the form that the file's name asks for.

    Parameters
    ----------
    gwas
        What ``read_gwas`` returned.
    path
        A name ending in ``.parquet`` holds everything, and ``read_gwas`` gives the same object back. One
        ending in ``.sumstats.gz`` is the input of LD score regression: SNP, A1, A2, Z and N for the SNPs
        that ``ldsc`` can align.

    Returns
    -------
    Ledger
        The account of the variants, from the original file to those written.

    Raises
    ------
    InputError
        If the name has another ending, the file exists and mrjax did not write it, or LDSC's format is
        asked of a study without n or both alleles.

    References
    ----------
    Bulik-Sullivan et al. (2015). LD Score regression distinguishes confounding from polygenicity in
    genome-wide association studies. Nature Genetics 47, 291-295.

    Examples
    --------
    >>> mr.write_gwas(mr.read_gwas("bmi.glm.linear", scale="sd"), "bmi.parquet")
    """
    target = checked_name(path)
    if target.name.lower().endswith(".parquet"):
        with output_file(target, KIND, [gwas.path]) as scratch:
            write_parquet(gwas, scratch)
        return gwas.ledger
    table, ledger = _ldsc_table(gwas)
    with output_file(target, KIND, [gwas.path]) as scratch, igzip.open(scratch, "wb") as file:
        file.write("\t".join(table.column_names).encode() + b"\n")
        for batch in table.to_batches(_LDSC_ROWS):
            text = pa.BufferOutputStream()
            csv.write_csv(batch, text, _TABS)
            file.write(text.getvalue())
    return ledger


def checked_name(path: StrPath) -> Path:
    """Refuse a name that ``write_gwas`` cannot serve."""
    target = Path(path).expanduser()
    if not target.name.lower().endswith((".parquet", ".sumstats.gz")):
        raise InputError(f"The name of a cleaned file ends in .parquet or .sumstats.gz; got {target.name}.")
    return target


def _ldsc_table(gwas: Gwas) -> tuple[pa.Table, Ledger]:
    for column in ("n", "other_allele"):
        gwas.require(column, "LDSC's format")
    variants = gwas.variants[["snp", "effect_allele", "other_allele", "z", "n"]]
    (weak, strong), (other_weak, other_strong) = (
        (variants[name].isin(["A", "T"]), variants[name].isin(["C", "G"]))
        for name in ("effect_allele", "other_allele")
    )
    reasons = {
        "not a SNP with two known alleles": ~((weak | strong) & (other_weak | other_strong)),
        "palindromic": weak == other_weak,
        "no sample size": variants["n"].isna(),
        "the ID is not one plain word": ~variants["snp"].str.fullmatch(r'\w[^\s"]*'),
    }
    usable = ~np.logical_or.reduce(list(reasons.values()))
    reasons["the variant has several rows"] = variants["snp"].where(usable).duplicated(keep=False)
    variants, ledger = gwas.ledger.filter("write for LDSC", variants, reasons)
    if variants.empty:
        raise InputError(f"{gwas.name} has no SNP that LDSC can use.\n{Ledger(ledger.steps[-1:])!r}")
    alleles = (pd.array(variants[name], dtype=TEXT) for name in ("effect_allele", "other_allele"))
    columns = (variants["snp"], *alleles, variants["z"].round(6), variants["n"].round(3))
    return pa.table([pa.array(column) for column in columns], ["SNP", "A1", "A2", "Z", "N"]), ledger

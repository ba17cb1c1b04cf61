"""Reading a gzipped GWAS and cutting it to 1.2M SNPs, against pandas.read_csv parsing the same file.

    python benchmarks/reading.py [--rows 10000000] [--layout ssf|regenie|plink1|neale|vcf] [--folder DIR]

Each reader runs in a process of its own. Its CPU time starts after imports and, for mrjax, after the SNP
list is loaded; peak memory is that of the whole process. A folder keeps the files for the next run.
"""

import argparse
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from isal import igzip
from timing import first_and_warm

LISTED, CHUNK = 1_200_000, 200_000
# Each layout's separator, header and fields.
LAYOUTS = {
    "ssf": (
        "\t",
        "chromosome base_pair_location effect_allele other_allele beta standard_error "
        "effect_allele_frequency p_value rsid n",
        "chrom pos alt ref beta se eaf p snp n",
    ),
    "regenie": (
        " ",
        "CHROM GENPOS ID ALLELE0 ALLELE1 A1FREQ INFO N TEST BETA SE CHISQ LOG10P EXTRA",
        "chrom pos snp ref alt eaf info n ADD beta se chi2 lp NA",
    ),
    "plink1": ("    ", "CHR SNP BP A1 TEST NMISS BETA STAT P", "chrom snp pos alt ADD n beta z p"),
    "neale": (
        "\t",
        "variant minor_allele minor_AF low_confidence_variant n_complete_samples AC ytx beta se tstat pval",
        "variant alt eaf false n count chi2 beta se z p",
    ),
    "vcf": (
        "\t",
        "#CHROM POS ID REF ALT QUAL FILTER INFO FORMAT trait",
        "chrom pos snp ref alt . PASS . ES:SE:LP:AF:SS:ID sample",
    ),
}


def identities(index, rows):
    """The ID, chromosome and position of some rows. IDs are in no order, as rsIDs are."""
    number = pa.array(index * 48_271 % 999_999_937 + 1).cast(pa.string())
    each = -(-rows // 22)
    return pc.binary_join_element_wise("rs", number, ""), index // each + 1, index % each * 40 + 10_000


def write_file(path, layout, rows):
    from scipy.special import ndtr

    separator, header, fields = LAYOUTS[layout]
    random = np.random.default_rng(0)
    with igzip.open(path, "wb", compresslevel=2) as file:
        file.write(separator.join(header.split()).encode() + b"\n")
        for start in range(0, rows, CHUNK):
            index = np.arange(start, min(start + CHUNK, rows))
            z, eaf = random.normal(0, 1.2, len(index)), random.uniform(0.01, 0.99, len(index))
            se, p = (6e5 * eaf * (1 - eaf)) ** -0.5, 2 * ndtr(-abs(z))
            numbers = {"beta": z * se, "se": se, "eaf": eaf, "p": p, "lp": -np.log10(p), "z": z}
            numbers |= {"chi2": z**2, "info": 1 - eaf / 9, "count": 6e5 * eaf}
            cells = {name: values.astype(np.float32) for name, values in numbers.items()}
            cells |= dict(zip(("snp", "chrom", "pos"), identities(index, rows), strict=True))
            ref = random.integers(0, 4, len(index))
            cells["ref"] = pa.array(list("ACGT")).take(ref)
            cells["alt"] = pa.array(list("ACGT")).take((ref + random.integers(1, 4, len(index))) % 4)
            cells["n"] = random.integers(290_000, 300_000, len(index))

            def join(names, between, cells=cells):
                parts = (pa.array(cells[n]).cast(pa.string()) if n in cells else n for n in names.split())
                return pc.binary_join_element_wise(*parts, between)

            if layout in ("neale", "vcf"):
                cells |= {
                    "variant": join("chrom pos ref alt", ":"),
                    "sample": join("beta se lp eaf n snp", ":"),
                }
            file.write("\n".join(join(fields, separator).to_pylist()).encode() + b"\n")


def measure(reader, path, layout, listing):
    import mrjax as mr

    read_gwas = mr.read_gwas
    keep = pd.read_parquet(listing) if reader != "pandas" else None
    cpu, wall = time.process_time(), time.perf_counter()
    if reader == "pandas":
        separator = LAYOUTS[layout][0]
        table = pd.read_csv(path, sep=separator if len(separator) == 1 else r"\s+")
    else:
        gwas = read_gwas(path, keep=keep, keep_below=5e-8)
        table = gwas.variants
    cpu, wall = time.process_time() - cpu, time.perf_counter() - wall
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(f"{layout} {reader}: {cpu:.1f} s CPU, {wall:.1f} s wall, {peak:.0f} MB, {len(table):,} rows kept")
    if reader == "mrjax" and layout == "ssf":
        shuffled = table.sample(frac=1, random_state=0)
        _, warm = first_and_warm(lambda: mr.harmonise(table, shuffled), repeats=3)
        print(f"harmonise, rows in another order: {warm:.2f} s")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--layout", choices=LAYOUTS, default="ssf")
    parser.add_argument("--folder", type=Path)
    parser.add_argument("--only", choices=("write", "mrjax", "pandas"), help="one part, with --folder")
    options = parser.parse_args()
    if not options.only:
        with tempfile.TemporaryDirectory() as scratch:
            for part in ("write", "mrjax", "pandas"):
                extra = ["--folder", options.folder or scratch, "--only", part]
                subprocess.run([sys.executable, *sys.argv, *extra], check=True)
        return
    path = options.folder / f"{options.layout}-{options.rows}.gz"
    listing = options.folder / f"list-{options.rows}.parquet"
    if options.only != "write":
        measure(options.only, path, options.layout, listing)
    elif not path.exists():
        index = np.sort(np.random.default_rng(1).permutation(options.rows)[:LISTED])
        snp, chrom, pos = identities(index, options.rows)
        pd.DataFrame({"snp": pd.array(snp, dtype="str"), "chrom": chrom, "pos": pos}).to_parquet(listing)
        write_file(path, options.layout, options.rows)


if __name__ == "__main__":
    main()

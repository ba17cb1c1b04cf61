import bz2
import csv
import gzip
import lzma
import struct
import subprocess
import sys
import zlib

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import mrjax as mr
from mrjax.gwas.io import blocks, compressed
from mrjax.gwas.read.reader import as_gwas
from tests.gwas.reading import CORE, assert_same, dropped, save, simulated

TABLE = simulated()
EXPECTED = TABLE.assign(z=TABLE.beta / TABLE.se, mlog10p=-np.log10(TABLE.p))


def text(table=TABLE, **options):
    return table.to_csv(**{"sep": "\t", "index": False} | options)


@pytest.fixture
def read(tmp_path):
    def read(content, **options):
        path = tmp_path / "trait.txt"
        content = text(content) if isinstance(content, pd.DataFrame) else content
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return mr.read_gwas(path, **options)

    return read


def bgzip(data):
    packed = b""
    for piece in [data[start : start + 2000] for start in range(0, len(data), 2000)] + [b""]:
        body = zlib.compress(piece, wbits=-15)
        packed += bytes.fromhex("1f8b08040000000000ff060042430200") + struct.pack("<H", len(body) + 25)
        packed += body + struct.pack("<II", zlib.crc32(piece), len(piece))
    return packed


FORMS = {
    "tabs": text(),
    "quoted commas": text(sep=",", quoting=csv.QUOTE_ALL),
    "semicolons and decimal commas": text(sep=";", decimal=","),
    "decimal commas in one column": text(TABLE.assign(se=TABLE.se.astype("str").str.replace(".", ","))),
    "spaces": text(sep=" "),
    "aligned": TABLE.astype("str").to_string(index=False),
    "a space after each comma": text(sep=",").replace(",", ", "),
    "spaces in the header, tabs below": text().replace("\t", " ", 9),
    "R's row names": text(sep=" ", index=True, index_label=False, quoting=csv.QUOTE_NONNUMERIC),
    "an index column": text(sep=",", index=True),
    "upper case": text().upper(),
    "lower case": text().lower(),
    "byte-order mark and CRLF": "\ufeff" + text(lineterminator="\r\n"),
    "CR": text(lineterminator="\r"),
    "titles": "Table 2. Results, all cohorts,,,,,,,,\n,,,,,,,,,\n" + text(sep=","),
    "comments": "# made by hand\n" + text().replace("\nrs110", "\n# a remark\nrs110") + "# end\n",
    "blank rows": text().replace("\nrs110", "\n\n" + "\t" * 9 + "\n  \nrs110"),
    "a separator ends each row": text().replace("\n", "\t\n").replace("\t\n", "\n", 1),
    "chr": text(TABLE.assign(chrom="chr" + TABLE.chrom.astype("str"))),
    "R's numbers": text().replace("\t2000000\t", "\t2e+06\t"),
    "thousands": text(TABLE.assign(n=TABLE.n.map("{:,}".format))),
    "typeset minus": text().replace("\t-", "\t−"),
    "joined": text(TABLE[:20]) + text(TABLE[20:]),
    "joined, with a blank line": text(TABLE[:20]).replace("\n", "\n\n", 1) + text(TABLE[20:]),
    "gzip": gzip.compress(text().encode()),
    "bgzip": bgzip(text().encode()),
    "bzip2": bz2.compress(text().encode()),
    "xz": lzma.compress(text().encode()),
    "zstd": pa.compress(text().encode(), "zstd", asbytes=True),
    "parts with no rows": text(TABLE[:0]) * 30 + text() + text(TABLE[:0]) * 30,
    "parquet": TABLE.to_parquet(),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("block", [700, 1 << 20])
def test_ordinary_variations_change_nothing(read, form, block, monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_BYTES", block)
    monkeypatch.setattr(blocks, "BYTES_PER_COLUMN", 1)
    gwas = read(FORMS[form])
    assert_same(gwas.variants, EXPECTED)
    assert gwas.ledger.steps[0].read == len(TABLE)


RATIO, HALF_WIDTH = np.exp(TABLE.beta), 1.959963984540054 * TABLE.se
EFFECTS = {
    "odds ratio and se": {"OR": RATIO, "SE": TABLE.se},
    "odds ratio and limits": {
        "OR": RATIO,
        "L95": RATIO / np.exp(HALF_WIDTH),
        "U95": RATIO * np.exp(HALF_WIDTH),
    },
    "odds ratio and p": {"odds_ratio": RATIO, "beta": np.nan, "p": TABLE.p},
    "beta and limits": {
        "beta": TABLE.beta,
        "ci_lower": TABLE.beta - HALF_WIDTH,
        "ci_upper": TABLE.beta + HALF_WIDTH,
    },
    "beta and z": {"beta": TABLE.beta, "z": EXPECTED.z},
    "beta and log p": {"beta": TABLE.beta, "-log10(P)": EXPECTED.mlog10p},
    "z and se": {"Z": EXPECTED.z, "SE": TABLE.se},
}


@pytest.mark.parametrize("form", EFFECTS)
def test_any_sufficient_statistics_give_the_rest(read, form):
    gwas = read(TABLE.drop(columns=["beta", "se", "p"]).assign(**EFFECTS[form]))
    assert_same(gwas.variants, EXPECTED, rtol=1e-7)
    assert gwas.scale == ("log_odds" if form.startswith("odds") else "unknown")


def test_p_values_never_saturate(read):
    # Two-sided p-values of z = 40, 50 and 60, from the asymptotic series of the normal tail.
    z = np.array([40.0, 50.0, 60.0])
    exact = -(np.log(2 / np.sqrt(2 * np.pi) / z * (1 - z**-2 + 3 * z**-4)) - z**2 / 2) / np.log(10)
    printed = [f"{10 ** (-value % 1):.5f}e-{int(value) + 1}" for value in exact]
    for stated in (printed, "0", "1e-200", "4.9e-324", "<2e-16"):
        variants = read(TABLE[:3].assign(beta=z / 100, se=0.01, p=stated)).variants
        np.testing.assert_allclose(variants.mlog10p, exact, atol=1e-5)
    only_p = read(TABLE[:3].drop(columns="se").assign(p=printed)).variants
    np.testing.assert_allclose(only_p.z.abs(), z, rtol=1e-7)


def test_every_dropped_row_has_a_reason(read):
    table = TABLE.astype(object)
    table.loc[0, "se"], table.loc[1, "se"] = 0, -1
    table.loc[2, "beta"], table.loc[3, "beta"] = "#VALUE!", "inf"
    table.loc[4, "effect_allele"] = None
    table.loc[5, "other_allele"] = table.effect_allele[5]
    table.loc[6, ["snp", "pos"]] = None
    gwas = read(table)
    assert_same(gwas.variants, EXPECTED[7:])
    assert dropped(gwas.ledger) == {
        "standard error is not above 0": 2,
        "no statistic": 2,
        "no effect allele": 1,
        "the two alleles are the same": 1,
        "no ID or position": 1,
    }


AMBIGUOUS = TABLE.rename(columns={"effect_allele": "A1", "other_allele": "A2", "eaf": "Freq_A1"})
REFUSALS = {
    r"could be A1 or A2.*effect_allele='A1'.*mrjax format \S+ --effect-allele A1": AMBIGUOUS,
    "could be ALT or REF": TABLE.rename(columns={"effect_allele": "ALT", "other_allele": "REF"}),
    "several columns that could be beta": TABLE.assign(effect=-TABLE.beta),
    "no column for an effect.*--column beta=NAME": TABLE.drop(columns="beta"),
    "no column for a standard error": TABLE.drop(columns=["se", "p"]),
    r"no usable variants: standard error is not above 0 \(60\)": TABLE.assign(se=0),
    "like an odds ratio.*--column odds_ratio=beta": TABLE.assign(beta=RATIO),
    "disagrees with z.*--column p=": TABLE.assign(p=EXPECTED.mlog10p),
    "negative, like a log odds ratio": TABLE.rename(columns={"beta": "OR"}).drop(columns="p"),
    "about 1, which is implausible": TABLE.assign(n=1),
    "percentages": TABLE.assign(eaf=100 * TABLE.eaf),
    "'about 3' for rs1.* not a number": TABLE.assign(beta="about 3"),
    "joins tables with different columns": text()
    + text(TABLE.rename(columns={"effect_allele": "other_allele", "other_allele": "effect_allele"})),
    "header but no variants": TABLE[:0],
    "header of .* has 12 names": text(sep=" ").replace("_allele", " allele"),
    "empty": "",
    "truncated: its last line": text()[:-40],
    "a line that has 9 fields": text().replace("\t2005000", ""),
    "never closed": text(TABLE.assign(note="x")).replace("\tx\n", '\t"x\n', 1),
    "truncated or corrupt": gzip.compress(text().encode())[:-200],
    "corrupt": gzip.compress(text().encode())[:-8] + bytes(8),
    "end marker is missing": bgzip(text().encode())[:-28],
    "corrupt Parquet": TABLE.to_parquet()[:-50],
    "binary": bytes(range(256)) * 10,
    "control characters": bytes(range(1, 256)) * 10,
    "more than 5,000 fields": "a," * 5_000_000,
    "not UTF-8": text().encode("utf-16"),
    "workbook": b"PK\x03\x04" + bytes(50),
    "a line is over 16 MB": gzip.compress(b"a" * (1 << 20), 1) * 4000,
}


@pytest.mark.parametrize("message", REFUSALS)
def test_refusals_name_the_cause(read, message):
    with pytest.raises(mr.InputError, match=message):
        read(REFUSALS[message])


def test_the_options_in_refusals_settle_them(read):
    assert_same(read(AMBIGUOUS, effect_allele="A1").variants, EXPECTED)
    turned = EXPECTED.assign(
        effect_allele=TABLE.other_allele, other_allele=TABLE.effect_allele, eaf=1 - TABLE.eaf
    )
    assert_same(read(AMBIGUOUS, effect_allele="a2").variants, turned)
    assert_same(read(TABLE.assign(beta=RATIO), columns={"odds_ratio": "beta"}).variants, EXPECTED)
    assert_same(read(TABLE.assign(p=EXPECTED.mlog10p), columns={"p": None}).variants, EXPECTED)
    assert_same(read(TABLE.assign(effect=0.5), columns={"beta": "beta"}).variants, EXPECTED)
    assert (read(TABLE.assign(n=1), n=5000).variants.n == 5000).all()


def test_mixed_decimal_marks_are_read_unless_they_could_mark_thousands(read):
    table = TABLE[:2].drop(columns=["beta", "se", "p"]).assign(z=["3,875", "0,5"])
    assert read(table).variants.z.tolist() == [3.875, 0.5]
    with pytest.raises(mr.InputError, match="n is '250,000'"):
        read(table.assign(n="250,000"))


def test_effects_all_turned_to_the_raising_allele_are_accepted(read):
    assert (read(TABLE.assign(beta=TABLE.beta.abs())).variants.z > 0).all()


@pytest.mark.parametrize("name", ["MAF", "freq"])
def test_a_minor_allele_frequency_is_never_eaf(read, name):
    minor = np.minimum(TABLE.eaf, 1 - TABLE.eaf)
    variants = read(TABLE.drop(columns="eaf").assign(**{name: minor})).variants
    assert variants.eaf.isna().all()
    np.testing.assert_allclose(variants.maf, minor)


@pytest.mark.parametrize(
    ("columns", "options", "expected"),
    [
        ({"N_cases": 100, "N_controls": 400}, {}, (500, "total", 0.2)),
        ({"N_cases": 100, "N_controls": 400}, {"n_kind": "effective"}, (320, "effective", 0.2)),
        ({"Neff": 320}, {}, (320, "effective", None)),
        ({"Neff_half": 160}, {}, (320, "effective", None)),
        ({"Neff": 160, "FRQ_A_100": 0.1, "FRQ_U_400": 0.1}, {}, (320, "effective", 0.2)),
        ({"Neff": 320, "FRQ_A_100": 0.1, "FRQ_U_400": 0.1}, {}, (320, "effective", 0.2)),
        ({}, {"cases": 100, "controls": 400}, (500, "total", 0.2)),
        ({"N": 500}, {"n": 320, "n_kind": "effective"}, (320, "effective", None)),
    ],
)
def test_the_kind_of_n(read, columns, options, expected):
    gwas = read(TABLE.drop(columns="n").assign(**columns), **options)
    assert (gwas.variants.n[0], gwas.n_kind, gwas.case_share) == pytest.approx(expected)


def test_a_file_without_n_reads_and_the_step_asks(read):
    gwas = read(TABLE.drop(columns="n"))
    with pytest.raises(mr.InputError, match=r"LDSC needs the sample size.*n=100000.*--n 100000"):
        gwas.require("n", "LDSC")
    amended = as_gwas(gwas, n=9000, scale="sd")
    assert (amended.variants.n[0], amended.n_kind, amended.scale, gwas.n_kind) == (9000, "total", "sd", None)


def test_the_metadata_file_of_gwas_ssf(read, tmp_path):
    meta = "genome_assembly: GRCh38\ncoordinate_system: 0-based\nsamples:\n  - sample_size: 7000\n"
    (tmp_path / "trait.txt-meta.yaml").write_text(meta)
    gwas = read(TABLE.drop(columns="n"))
    assert (gwas.build, gwas.variants.pos[0], gwas.variants.n[0]) == ("GRCh38", 2_000_001, 7000)


VCF = """##fileformat=VCFv4.2
##INFO=<ID=RSID,Number=1,Type=String>
##contig=<ID=1,assembly=GRCh37>
##SAMPLE=<ID=bmi,StudyType=Continuous>
##SAMPLE=<ID=t2d,TotalCases=100,TotalControls=300>
#CHROM POS ID REF ALT QUAL FILTER INFO FORMAT bmi t2d
1 100 . A G,T . PASS RSID=rs1 ES:SE:NS 0.1,-0.2:0.1,0.05:900 0.3,.:0.1,.:400
X 200 rs2 C T . PASS . SE:AF:ES 0.1:.:0.5 .
""".replace(" ", "\t")


def test_vcf_with_several_alleles_and_traits(read):
    with pytest.raises(mr.InputError, match=r"traits bmi, t2d.*--trait bmi"):
        read(VCF)
    bmi, t2d = read(VCF, trait="bmi"), read(VCF, trait="t2d")
    assert bmi.variants[["snp", "chrom", "effect_allele", "z"]].to_numpy().tolist() == [
        ["rs1", 1, "G", 1],
        ["rs1", 1, "T", -4],
        ["rs2", 23, "T", 5],
    ]
    assert bmi.variants.n[:2].tolist() == [900, 900]
    assert (bmi.build, bmi.case_share, t2d.case_share) == ("GRCh37", None, 0.25)
    assert t2d.variants.beta.tolist() == [0.3]


def test_stacked_twosamplemr_traits_are_not_pooled(read):
    table = TABLE.drop(columns=["snp", "p", "n"]).add_suffix(".outcome").assign(SNP=TABLE.snp)
    table["id.outcome"] = ["a", "b"] * 30
    with pytest.raises(mr.InputError, match="several traits: a, b"):
        read(table)
    assert read(table, trait="b").variants.snp.tolist() == TABLE.snp[1::2].tolist()


def test_reading_imports_no_jax(tmp_path):
    code = "import sys, mrjax; mrjax.read_gwas(sys.argv[1]); assert 'jax' not in sys.modules"
    path = save(TABLE, tmp_path / "a.tsv")
    assert subprocess.run([sys.executable, "-c", code, path], check=False).returncode == 0


def test_the_columns_are_always_there(read):
    variants = read("rsid EA z\nrs1 a 2\n").variants
    assert list(variants) == [*CORE, "maf", "info"]
    assert variants.loc[0, ["chrom", "pos", "effect_allele", "z"]].tolist() == [0, 0, "A", 2]
    assert variants[["other_allele", "eaf", "beta", "se", "n"]].isna().all(axis=None)


@pytest.mark.parametrize("ahead", [1000, 10**6])
def test_a_head_start_changes_neither_the_blocks_nor_the_faults(tmp_path, monkeypatch, ahead):
    for name, value in (("BLOCK_BYTES", 500), ("_MAX_BYTES_AHEAD", ahead), ("cores", lambda: 2)):
        monkeypatch.setattr(compressed, name, value)
    whole, cut, progress = tmp_path / "whole.gz", tmp_path / "cut.gz", []
    whole.write_bytes(gzip.compress(text().encode()))
    cut.write_bytes(whole.read_bytes()[:-200])
    with compressed.reading_ahead(whole, cut, tmp_path / "absent.gz", None):
        for _ in range(2):
            assert b"".join(compressed.text_blocks(whole, 500, progress.append)) == text().encode()
        with pytest.raises(mr.InputError, match="truncated"):
            list(compressed.text_blocks(cut, 500))
    assert sum(progress) == 2 * whole.stat().st_size

"""From files to results: reading, LD score regression, clumping, whole analyses and screens."""

import shlex
from functools import partial

import pandas as pd

import mrjax as mr
from benchmarks import files, tables
from benchmarks.case import Case, Peer, Target, Work, command

_GENOME = {"label": "{:,} SNPs", "size": 1_000_000, "other": 100_000}
_HAPMAP, _IMPUTED = 1_290_000, 10_000_000
_R = Peer("MRAPSS †", 173.0)
_THRESHOLD = 5e-5


def _run(size, *options):
    exposure, outcome, scores, panel = files.pair(size)
    return command(
        "run", exposure, outcome, "--ld-scores", scores, "--panel", panel, "--out", "out", *options
    )


def _run_imputed(rows):
    size = rows * _HAPMAP // _IMPUTED
    folder, (_, _, scores, panel) = files.stored(files.imputed_pair, rows, size), files.pair(size)
    studies = folder / "exposure.tsv.gz", folder / "outcome.tsv.gz"
    return command("run", *studies, "--ld-scores", scores, "--panel", panel, "--out", "out")


def _references(count, size):
    return [files.stored(files.traits, count, size) / name for name in ("manifest.tsv", "ld", "panel/chr")]


def _screen_command(count, size=1_000_000):
    manifest, scores, panel = _references(count, size)
    return command("screen", manifest, "--ld-scores", scores, "--panel", panel, "--out", "out")


def _look_up_command(count):
    manifest = files.stored(files.linked_outcomes, count, _IMPUTED) / "manifest.tsv"
    return command("screen", manifest, "--as-given", "--out", "out")


def _read(size, count=2):
    return [mr.read_gwas(path) for path in files.pair(size)[:count]]


def _read_long(rows):
    folder = files.stored(files.long_gwas, rows)
    keep = pd.read_parquet(folder / "list.parquet")
    return partial(mr.read_gwas, folder / "gwas.tsv.gz", keep=keep, keep_below=5e-8)


def _pandas(rows):
    return partial(pd.read_csv, files.stored(files.long_gwas, rows) / "gwas.tsv.gz", sep="\t")


def _harmonise(size):
    exposure, outcome = _read(size)
    return partial(mr.harmonise, exposure.variants, outcome.variants.sample(frac=1, random_state=0))


def _ldsc_command(size):
    folder = files.stored(files.sumstats, size)
    return command("ldsc", folder / "x.sumstats.gz", folder / "y.sumstats.gz", "--ld-scores", folder / "all")


def _pyldsc(size):
    folder = files.stored(files.sumstats, size)
    both, scores = f"{folder}/x.sumstats.gz,{folder}/y.sumstats.gz", folder / "all"
    return ["pyldsc", "rg", "--rg", both, "--ref-ld", scores, "--w-ld", scores, "--out", "peer"]


def _ld_scores_command(size):
    return command("ld-scores", "--panel", files.pair(size)[3], "--out", "ld")


def _pyldsc_scores(size):
    """One call for each chromosome, as LDSC needs."""
    call = f"pyldsc l2 --bfile {shlex.quote(str(files.pair(size)[3]))}$c --ld-wind-kb 1000 --out $c"
    return ["sh", "-ec", f"for c in $(seq 22); do {call}; done"]


def _liftover(size):
    return partial(mr.liftover, *_read(size, 1), files.stored(files.chain) / "shift.chain")


def _regression(size):
    from mrjax.gwas.harmonise.pair import pair_up
    from mrjax.gwas.harmonise.trait import load_trait
    from mrjax.gwas.read.snp_list import SnpList
    from mrjax.gwas.reference.ld_scores import read_ld_scores
    from mrjax.gwas.reference.ldsc import regress

    scores = read_ld_scores(files.pair(size)[2])
    traits = [load_trait(path, SnpList(scores.variants), None) for path in files.pair(size)[:2]]
    return partial(regress, pair_up(scores.variants, *traits), scores.m)


def _clump_command(size):
    exposure, _, _, panel = files.pair(size)
    return command("clump", exposure, "--panel", panel, "--threshold", _THRESHOLD, "--out", "index.tsv")


def _plink(size):
    options = f"p1 {_THRESHOLD}", f"p2 {_THRESHOLD}", "r2 0.001", "kb 1000", "snp-field rsid", "field p_value"
    words = [word for option in options for word in f"--clump-{option}".split()]
    return [
        files.PLINK,
        "--bfile",
        files.stored(files.one_panel, size) / "all",
        "--clump",
        files.pair(size)[0],
        *words,
    ]


CASES = [
    Case(
        "mrjax run --methods apss --no-report",
        prepare=lambda size: _run(size, "--methods", "apss", "--no-report"),
        peer=_R,
        targets=(Target("first", times=20), Target("megabytes", 1000)),
        **_GENOME,
    ),
    Case(
        "mrjax run",
        prepare=_run,
        peer=_R,
        targets=(Target("first", times=20), Target("warm", times=40)),
        **_GENOME,
    ),
    Case(
        "mrjax run",
        f"{{:,}} rows, {_HAPMAP:,} LD scores",
        _run_imputed,
        _IMPUTED,
        targets=(Target("megabytes", 1200),),
    ),
    Case(
        "mrjax run --set raps.threshold=1",
        prepare=lambda size: _run(size, "--set", "raps.threshold=1"),
        targets=(Target("megabytes", 1200),),
        **_GENOME,
    ),
    Case("mr.analyse", prepare=lambda size: partial(mr.analyse, *files.pair(size)), **_GENOME),
    Case(
        "mr.write_report",
        prepare=lambda size: partial(mr.write_report, mr.analyse(*files.pair(size)), "report.html"),
        **_GENOME,
    ),
    Case(
        "mr.save_figures",
        prepare=lambda size: partial(mr.save_figures, mr.analyse(*files.pair(size)), "figures"),
        **_GENOME,
    ),
    Case(
        "mr.analyse_table",
        "{:,} instruments",
        lambda size: partial(mr.analyse_table, tables.instruments(size)),
        size=100,
        other=1000,
    ),
    Case("mrjax demo", "220,000 SNPs", lambda _: command("demo"), targets=(Target("first", 30),)),
    Case("mrjax --help", "", lambda _: command("--help"), targets=(Target("first", 0.3),)),
    Case(
        "mrjax screen",
        "{} traits (650 pairs), 1,000,000 SNPs",
        _screen_command,
        26,
        peer=_R._replace(run=24 * 3600.0),
        targets=(Target("first", 120), Target("megabytes", 3000)),
        once=True,
    ),
    Case(
        "mrjax screen --as-given",
        f"500 instruments in {{:,}} links to a Parquet file of {_IMPUTED:,} rows",
        _look_up_command,
        1000,
        targets=(Target("first", 300),),
        once=True,
    ),
    # Sixteen traits make about ten times the pairs of five.
    Case(
        "mr.screen",
        "{} traits (20 pairs), 100,000 SNPs",
        lambda count: partial(mr.screen, *_references(count, 100_000)),
        5,
        16,
    ),
    Case("mrjax simulate", "4 scenarios, 200 genomes each", lambda _: command("simulate")),
    Case(
        "mrjax ldsc",
        "{:,} SNPs, .sumstats.gz",
        _ldsc_command,
        _HAPMAP,
        _HAPMAP // 10,
        peer=Peer("pyldsc", _pyldsc),
        targets=(Target("first", times=3),),
    ),
    Case("mr.ldsc", prepare=lambda size: partial(mr.ldsc, *files.pair(size)[:3]), **_GENOME),
    Case(
        "gwas.ldsc.regress",
        "{:,} SNPs in memory",
        _regression,
        _HAPMAP,
        targets=(Target("warm", 0.3),),
        # Seven passes for the traits' own lines and seven for their product, of about 40 bytes a variant.
        work=Work(flops=7 * 3 * _HAPMAP * 25, bytes=14 * _HAPMAP * 40),
    ),
    Case(
        "mrjax ld-scores",
        prepare=_ld_scores_command,
        peer=Peer("pyldsc", _pyldsc_scores),
        targets=(Target("first", times=10),),
        **_GENOME,
    ),
    Case("mr.ld_scores", prepare=lambda size: partial(mr.ld_scores, files.pair(size)[3]), **_GENOME),
    Case("mr.liftover", prepare=_liftover, **_GENOME),
    Case(
        "mrjax clump",
        prepare=_clump_command,
        peer=Peer("PLINK 1.9", _plink),
        targets=(Target("warm", times=1.5),),
        **_GENOME,
    ),
    Case(
        "mr.clump",
        prepare=lambda size: partial(mr.clump, *_read(size, 1), files.pair(size)[3], threshold=_THRESHOLD),
        **_GENOME,
    ),
    Case(
        "mr.read_gwas",
        "{:,} gzipped rows cut to 12%",
        _read_long,
        10_000_000,
        1_000_000,
        peer=Peer("pandas.read_csv", _pandas),
        targets=(Target("cpu", times=1), Target("megabytes", 600)),
    ),
    Case(
        "mrjax format",
        prepare=lambda size: command("format", files.pair(size)[0], "--out", "x.parquet"),
        **_GENOME,
    ),
    Case(
        "mr.write_gwas", prepare=lambda size: partial(mr.write_gwas, *_read(size, 1), "x.parquet"), **_GENOME
    ),
    Case("mr.harmonise", prepare=_harmonise, **_GENOME),
    Case(
        "mr.read_instruments",
        "{:,} instruments",
        lambda size: partial(mr.read_instruments, files.stored(files.instruments, size) / "table.tsv"),
        1227,
        12_270,
    ),
    Case("mr.fetch", "Waits on the network", None),
    Case("mrjax fetch", "Waits on the network", None),
]

"""One gene region, and a proteome."""

import os
from functools import partial
from pathlib import Path

import mrjax as mr
from benchmarks import files
from benchmarks.case import Case, Peer, Target, command


def proteome(folder, proteins, variants):
    from mrjax.simulate.cis import write_proteome

    write_proteome(folder, proteins, variants)


def _region(size):
    """A protein's file, the outcome's and the panel."""
    folder = files.stored(proteome, 1, size)
    return folder / "proteins/PROT1.tsv.gz", folder / "disease.tsv.gz", folder / "panel/chr"


def _reference_region(size):
    """The same for the region of this size, on real LD, on which the R packages were timed."""
    if not (shared := os.environ.get("MRJAX_SHARED")):
        return None
    folder = Path(shared, "reference/regions", {1000: "two_signals", 3000: "large"}[size])
    return folder / "exposure.tsv", folder / "outcome.tsv", Path(shared, "reference/panel/1000G.EUR")


def _with_ld(function, **options):
    def prepare(size):
        exposure, outcome, panel = _reference_region(size) or _region(size)
        table = mr.harmonise(exposure, outcome).variants
        return partial(function, table, ld=mr.ld_matrix(table, panel), **options)

    return prepare


def _coloc(size):
    return partial(mr.coloc, mr.harmonise(*_region(size)[:2]), binary=(False, True))


def _ld_matrix(size):
    exposure, _, panel = _region(size)
    return partial(mr.ld_matrix, mr.read_gwas(exposure), panel)


def _proxies(size):
    exposure, _, _, panel = files.pair(1_000_000)
    return partial(mr.proxies, mr.read_gwas(exposure).variants.sample(size, random_state=0), panel)


def _cis_command(size):
    exposure, outcome, panel = _region(size)
    return command("cis", exposure, outcome, "--panel", panel, "--region", "1:1-99000000", "--out", "cis")


def _screen_command(count):
    folder = files.stored(proteome, count, 1000)
    return command("screen", folder / "manifest.tsv", "--panel", folder / "panel/chr", "--out", "proteome")


def _beside_r(name, prepare, package, seconds, times):
    """A row for each size at which the R package was timed."""
    return [
        Case(
            name,
            "{:,} variants",
            prepare,
            size,
            peer=Peer(package, own),
            targets=(Target("warm", times=times),),
        )
        for size, own in zip((1000, 3000), seconds, strict=True)
    ]


CASES = [
    *_beside_r("mr.susie", _with_ld(mr.susie, trait="exposure"), "susieR", (0.416, 3.6), 20),
    *_beside_r("mr.pcgmm", _with_ld(mr.pcgmm), "MendelianRandomization", (1.74, 36.1), 50),
    Case("mr.ld_matrix", "{:,} variants", _ld_matrix, 1000, 10_000),
    Case("mr.proxies", "{:,} instruments, 1,000,000 SNPs", _proxies, 50, 500),
    Case("mr.coloc", "{:,} variants", _coloc, 1000, 10_000, peer=Peer("coloc", 0.006)),
    Case(
        "mr.cis",
        "{:,} variants",
        lambda size: partial(mr.cis, *_region(size), region="1:1-99000000"),
        1000,
        10_000,
    ),
    Case("mrjax cis", "{:,} variants", _cis_command, 1000),
    Case(
        "mrjax screen",
        "{:,} proteins of 1,000 variants",
        _screen_command,
        3000,
        peer=Peer("susieR, coloc, MendelianRandomization", 2 * 0.416 + 0.006 + 1.74, 3000),
        targets=(Target("first", 180), Target("megabytes", 3000)),
        once=True,
    ),
]

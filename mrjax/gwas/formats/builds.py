"""Genome builds: naming the build of a set of positions, and refusing to join two by position."""

import re
from typing import NamedTuple

import numpy as np

from mrjax.errors import InputError
from mrjax.gwas.io.cells import Mask, Rows
from mrjax.gwas.io.keys import Lookup, site_keys

# Common, much-studied variants that genome-wide files have: chromosome, then GRCh37 and GRCh38.
LANDMARKS = {
    "rs1801133": (1, 11856378, 11796321),
    "rs2476601": (1, 114377568, 113834946),
    "rs1260326": (2, 27730940, 27508073),
    "rs4988235": (2, 136608646, 135851076),
    "rs1801282": (3, 12393125, 12351626),
    "rs13107325": (4, 103188709, 102267552),
    "rs1800562": (6, 26093141, 26092913),
    "rs7903146": (10, 114758349, 112998590),
    "rs6265": (11, 27679916, 27658369),
    "rs3184504": (12, 111884608, 111446804),
    "rs12913832": (15, 28365618, 28120472),
    "rs16969968": (15, 78882925, 78590583),
    "rs1421085": (16, 53800954, 53767042),
    "rs9939609": (16, 53820527, 53786615),
    "rs4680": (22, 19951271, 19963748),
    "rs738409": (22, 44324727, 43928847),
}
_CHROM, *_POSITIONS = np.array(list(LANDMARKS.values())).T
_SITES = Lookup(np.concatenate([site_keys(_CHROM, pos) for pos in _POSITIONS]))
_NAMES = {
    "GRCh36": r"(grch|ncbi|build|\bb)[ _]?36|hg18",
    "GRCh37": r"(grch|build|\bb)[ _]?37|hg19",
    "GRCh38": r"(grch|build|\bb)[ _]?38|hg38",
}
# Files on one build share far more of the shorter one's positions than this; files on two, far fewer.
_MIN_OVERLAP = 0.05
_AT_ONCE = 1 << 16
LIFT_OVER = (
    "Lift one over with mr.liftover(gwas, CHAIN) or `mrjax format FILE --liftover CHAIN --out lifted.parquet`"
)


class Side(NamedTuple):
    """One of two things to be joined, as messages name it."""

    name: str
    build: str | None

    def __str__(self) -> str:
        return f"{self.name} ({self.build or 'build not stated'})"


class SiteCounts:
    """A running count of positions, by chromosome, and of the landmarks among them."""

    def __init__(self) -> None:
        self.counts = np.zeros(128, dtype=np.int64)
        self._seen = np.zeros(2 * len(LANDMARKS) + 1, dtype=bool)

    def add(self, sites: Rows) -> "SiteCounts":
        """Count these site keys too."""
        for start in range(0, len(sites), _AT_ONCE):
            some = sites[start : start + _AT_ONCE]
            self.counts += np.bincount(some >> 32, minlength=128)
            self._seen[_SITES.find(some)] = True
        self.counts[0] = 0
        return self

    @property
    def build(self) -> str | None:
        """The build whose landmarks are there. A dense file meets a few of the other's by chance."""
        old, new = self._seen[:-1].reshape(2, -1).sum(axis=1)
        if max(old, new) < max(4, 3 * min(old, new)):
            return None
        return "GRCh37" if old > new else "GRCh38"


def named_in(text: str) -> str | None:
    """The build that a header, an ID or a file name mentions, if it mentions just one."""
    words = re.sub(r"_|(?<=pos)|(?<=bp)", " ", text.lower())
    named = [build for build, pattern in _NAMES.items() if re.search(f"({pattern})(?!\\d)", words)]
    return named[0] if len(named) == 1 else None


def positions_differ(first: Rows, second: Rows, among: Mask | bool = True) -> bool:
    """Whether most variants with the same ID are at other sites. Indels often differ within one build."""
    both = (first > 0) & (second > 0) & among
    return bool(2 * np.count_nonzero(both & (first != second)) > np.count_nonzero(both))


def require_one_build(first: Side, second: Side, shared: int, counts: tuple[Rows, Rows]) -> None:
    """Refuse a join by position between two builds, known by name or by how little they share."""
    advice = (
        "Variants without rsIDs are matched by position, which would pair the wrong ones. "
        f"{LIFT_OVER}, or add rsIDs."
    )
    if first.build and second.build:
        if first.build != second.build:
            raise InputError(f"{first} and {second} are on different genome builds. {advice}")
        return
    possible = int(np.minimum(*counts).sum())
    if shared < _MIN_OVERLAP * possible:
        raise InputError(
            f"{first} and {second} have only {shared:,} shared positions of a possible {possible:,}, so they "
            f"seem to be on different genome builds, such as GRCh37 and GRCh38. {advice}"
        )

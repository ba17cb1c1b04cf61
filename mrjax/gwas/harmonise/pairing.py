"""Which rows of two GWAS may be the same variant: by ID, or by position where an rsID is lacking."""

import numpy as np
import pandas as pd

from mrjax.errors import InputError
from mrjax.gwas.formats.builds import LIFT_OVER, Side, SiteCounts, positions_differ, require_one_build
from mrjax.gwas.io.cells import Mask, Rows
from mrjax.gwas.io.keys import Lookup, as_text, at_id_positions, id_keys, is_rsid, site_keys, table_sites


class JoinSide:
    """One side of a join."""

    def __init__(self, table: pd.DataFrame, name: str, build: str | None) -> None:
        self.table, self.name, self.build = table, name, build
        self.ids = as_text(table["snp"])
        self.has_rsid = is_rsid(self.ids)
        self.chrom, self.pos = table_sites(table)
        self.sites = site_keys(self.chrom, self.pos)

    def side(self) -> Side:
        return Side(self.name, self.build or SiteCounts().add(self.sites).build)

    def lacks_most_rsids(self) -> bool:
        return bool(2 * np.count_nonzero(~self.has_rsid & (self.sites > 0)) > len(self.sites))


def on_one_build(first: JoinSide, second: JoinSide) -> tuple[JoinSide, JoinSide]:
    """Move a side to the positions in its IDs, if those are of another build and match the other better."""
    sides = [first, second]
    for i, side in enumerate(sides):
        if (table := at_id_positions(side.table)) is not None:
            moved, other = JoinSide(table, side.name, None), Lookup(sides[1 - i].sites)
            if np.count_nonzero(other.find(moved.sites) >= 0) > np.count_nonzero(other.find(side.sites) >= 0):
                sides[i] = moved
    return sides[0], sides[1]


def pair(first: JoinSide, second: JoinSide, across_builds: bool) -> tuple[Rows, Rows, Mask]:
    """Candidate pairs of rows, in the first table's order, and which were found by position."""
    left, right = _join(id_keys(first.ids), id_keys(second.ids))
    moved = positions_differ(first.sites[left], second.sites[right])
    if moved and not across_builds:
        row = int(
            np.argmax((first.sites[left] != second.sites[right]) & (first.pos[left] * second.pos[right] > 0))
        )
        raise InputError(
            f"{first.side()} and {second.side()} are on different genome builds: {first.ids[left[row]]} is "
            f"at {first.pos[left[row]]} in one and {second.pos[right[row]]} in the other. {LIFT_OVER}, or "
            "pass across_builds=True to match by ID alone and keep the exposure's positions."
        )
    by_id = len(left)
    if not across_builds and not (first.has_rsid.all() and second.has_rsid.all()):
        sites, other_sites = first.sites.copy(), second.sites.copy()
        sites[left] = other_sites[right] = 0
        rows, other_rows = _join(sites, other_sites)
        unnamed = ~(first.has_rsid[rows] & second.has_rsid[other_rows])
        named_pairs = np.count_nonzero(first.has_rsid[left])
        left, right = np.append(left, rows[unnamed]), np.append(right, other_rows[unnamed])
        if (first.lacks_most_rsids() or second.lacks_most_rsids()) and 2 * named_pairs <= len(left):
            counts = SiteCounts().add(first.sites).counts, SiteCounts().add(second.sites).counts
            if counts[0].any() and counts[1].any():
                require_one_build(first.side(), second.side(), len(left), counts)
    elif across_builds:  # An ID that spells out a position means another variant in another build.
        portable = (
            first.has_rsid[left] | (first.sites[left] != second.sites[right]) | (first.sites[left] == 0)
        )
        left, right = left[portable], right[portable]
    if not len(left):
        raise InputError(
            f"{first.name} and {second.name} have no shared variants. Their IDs look like {first.ids[0]} and "
            f"{second.ids[0]}. Both need the same kind of ID, or positions on one genome build."
        )
    order = np.argsort(left, kind="stable")
    return left[order], right[order], order >= by_id


def _join(first: Rows, second: Rows) -> tuple[Rows, Rows]:
    """Every pair of rows with the same key, other than 0."""
    if np.array_equal(first, second) and first.all() and pd.Index(first).is_unique:
        return np.arange(len(first)), np.arange(len(first))
    lookup = Lookup(second)
    found = lookup.find(first)
    left = np.flatnonzero(found >= 0)
    right = found[left]
    if not lookup.has_repeats:
        return left, right
    leader = lookup.find(second)
    later = np.flatnonzero((leader >= 0) & (leader != np.arange(len(second))))
    repeated = np.isin(right, leader[later], kind="table")
    more = pd.DataFrame({"left": left[repeated], "leader": right[repeated]})
    # A placeholder ID on thousands of rows would pair each with each. So many are dropped as repeats anyway.
    others = pd.DataFrame({"right": later, "leader": leader[later]}).groupby("leader").head(16)
    more = more.merge(others, on="leader")
    return np.append(left, more["left"]), np.append(right, more["right"])

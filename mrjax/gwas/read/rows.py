"""A batch of a GWAS file's cells, turned into the columns of ``Gwas.variants``."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from mrjax.errors import InputError
from mrjax.gwas.formats.layouts import CATALOG_FLIPS, key
from mrjax.gwas.formats.recognise import Header
from mrjax.gwas.io import keys
from mrjax.gwas.io.cells import NO_TEXT, Floats, Mask, Rows, mask, minus_log10, parse, part, trimmed
from mrjax.gwas.options import remedy
from mrjax.gwas.read.columns.effects import filled, last_decimal, statistics, typical, z_from_mlog10p

NEGATIVE_RATIO, FROM_RATIO = "the odds ratio is negative", "beta from an odds ratio"
_STATISTICS = ("beta", "odds_ratio", "hazard_ratio", "se", "z", "ci_low", "ci_high")
_SIZES = ("n", "n_effective", "n_half_effective", "cases", "controls")
_OF_EAF = ("eaf", "other_af", "allele_count", "control_af")
_COUNTS = ("pos", "allele_count", "allele_number", *_SIZES)


class Converted(NamedTuple):
    """Columns, the rows to drop by reason, and the rows that were changed."""

    columns: dict[str, Any]
    faults: dict[str, Mask]
    changes: dict[str, Mask]


@dataclass(frozen=True)
class Batch:
    """Some rows of a file. Cells stay text until they are asked for, so rows that are cut cost little."""

    path: Path
    header: Header
    decimal: str | None
    cells: Mapping[int, pa.Array]
    offset: int = 0  # 1 if the file counts positions from 0.

    def __len__(self) -> int:
        return len(self.raw("effect_allele"))

    def __contains__(self, field: str) -> bool:
        return field in self.header.fields

    def raw(self, field: str) -> pa.Array:
        return self.cells[self.header.fields[field]]

    def where(self, rows: Mask, *fields: str) -> "Batch":
        """Some of the rows; of only some fields, if any are named."""
        if rows.all():
            return self
        chosen = np.flatnonzero(rows)
        columns = [self.header.fields[field] for field in fields if field in self] or self.cells
        return replace(self, cells={column: self.cells[column].take(chosen) for column in columns})

    def text(self, field: str) -> pa.Array:
        return trimmed(self.raw(field)) if field in self else pa.nulls(len(self), pa.string())

    def numbers(self, field: str) -> Floats:
        if field not in self:
            return np.full(len(self), np.nan)
        cells = self.raw(field)
        if self.decimal == "." or field in _COUNTS or not pa.types.is_string(cells.type):
            values, unreadable = parse(cells, self.decimal)
        else:  # Only counts have marks between thousands, so any other comma is a decimal one.
            values, unreadable = parse(pc.replace_substring(cells, ",", "."), None)
        if field == "p" and unreadable.any():  # A bound such as <2e-16 says no more than 0 does.
            bound = mask(pc.starts_with(trimmed(cells), "<"))
            values, unreadable = np.where(bound, 0, values), unreadable & ~bound
        if field.startswith("ci_") and unreadable.any():  # Some harmonised files have True for every limit.
            unreadable &= ~_among(cells, ["true"])
        if unreadable.any():
            row = int(unreadable.argmax())
            where = f"for {self.raw('snp')[row]} " if "snp" in self else ""
            raise InputError(
                f"{self.header.column(field)} is {cells[row].as_py()[:60]!r} {where}in {self.path}: not a "
                "number. Correct it; or to do without the column, "
                f"{remedy(self.path, 'columns', {field: None})}."
            )
        return values

    def is_data(self) -> Mask:
        """Which rows are neither blank nor the header again, as between the outputs of two chromosomes."""
        cells = self.raw(next(field for field in _STATISTICS if field in self))
        data = np.ones(len(cells), dtype=bool)
        if pa.types.is_string(cells.type):
            lettered = mask(pc.greater_equal(trimmed(cells), "A"))
            if lettered.any():
                data[lettered] = ~self.where(lettered)._is_header(cells.filter(lettered))
        if cells.null_count:
            data &= np.logical_or.reduce([mask(column.is_valid()) for column in self.cells.values()])
        return data

    def _is_header(self, statistic: pa.Array) -> Mask:
        header = mask(pc.is_in(trimmed(statistic), pa.array(self.header.names)))
        for column, cells in self.where(header).cells.items():
            for name in pc.unique(cells).to_pylist():
                if key(name or "") != key(self.header.names[column]):
                    raise InputError(
                        f"{self.path} joins tables with different columns: a later header has {name} in "
                        f"place of {self.header.names[column]}. Give every part the same columns."
                    )
        return header

    def require_rivals_equal(self) -> None:
        """Refuse the file if two columns that could be the same field hold different values."""
        for column, field in self.header.rivals.items():
            if not trimmed(self.cells[column]).equals(self.text(field)):
                name = self.header.column(field)
                raise InputError(
                    f"{self.path} has several columns that could be {field}: {name}, "
                    f"{self.header.names[column]}. To choose, {remedy(self.path, 'columns', {field: name})}."
                )

    def rejected(self, test: str) -> dict[str, Mask]:
        """The rows that the file itself marks as something other than a usable result."""
        reasons = {}
        if "test" in self:
            reasons[f"TEST is not {test}"] = ~_among(self.raw("test"), [test.lower()])
        for column, (values, reason) in self.header.rejects.items():
            reasons[reason] = _among(self.cells[column], values.split())
        return reasons

    def sites(self) -> tuple[NDArray[np.int8], Rows]:
        """Chromosomes and positions, from their columns or else from IDs that spell them out."""
        if "chrom" in self and "pos" in self:
            return keys.chromosomes(self.raw("chrom")), keys.positions(self.numbers("pos") + self.offset)
        chrom, pos = keys.sites_in_ids(self.text("site" if "site" in self else "snp"))
        return keys.chromosomes(self.raw("chrom")) if "chrom" in self else chrom, pos

    def site_keys(self, rows: Mask) -> Rows:
        return keys.site_keys(*self.where(rows, "snp", "site", "chrom", "pos", "effect_allele").sites())

    def stated_mlog10p(self) -> Floats:
        """The file's own p-values: infinite for 0, and negative for what cannot be a p-value."""
        logged = np.abs(self.numbers("mlog10p"))
        if "p" in self and np.isnan(logged).any():
            pvalues = self.numbers("p")
            plain = np.where(pvalues < 0, -1, minus_log10(self.raw("p"), pvalues, self.decimal))
            logged = filled(logged, plain)
        return logged

    def may_exceed(self, mlog10p: float) -> Mask:
        """Which rows may be stronger than a threshold, at the cost of reading one column if possible."""
        stated = self.stated_mlog10p()
        strong = stated > min(mlog10p, 15)  # From here on a p-value may be a floor, and z decides later.
        unstated = ~(stated >= 0)
        if unstated.any():
            rest = self.where(unstated)
            given = {field: rest.numbers(field) for field in _STATISTICS if field in self}
            strong[unstated] = np.abs(statistics(given, len(rest)).z) >= z_from_mlog10p(mlog10p) * (1 - 1e-9)
        return strong

    def alleles(self) -> tuple[pa.Array, pa.Array]:
        """The effect allele and the other allele, in upper case."""
        if self.header.fields["effect_allele"] == self.header.fields.get("other_allele"):
            parts = keys.id_parts(self.text("effect_allele"))
            return _allele(part(parts, 3)), _allele(part(parts, 2))
        effect, other = _allele(self.text("effect_allele")), _allele(self.text("other_allele"))
        if "other_allele" not in self and "ref" in self and "alt" in self:
            ref = _allele(self.text("ref"))
            other = pc.if_else(pc.equal(effect, ref), _allele(self.text("alt")), ref)
        return effect, other

    def convert(self) -> Converted:
        """Every column that the file gives or implies."""
        stated = self.stated_mlog10p()
        given = {field: self.numbers(field) for field in _STATISTICS if field in self}
        if "hm_code" in self:  # The GWAS Catalog exchanges alleles without inverting hazard ratios.
            flipped = _among(self.raw("hm_code"), CATALOG_FLIPS) & (given["hazard_ratio"] > 0)
            given["hazard_ratio"] = given["hazard_ratio"] ** np.where(flipped, -1, 1)
        if given.keys() >= {"beta", "se"} and (zero := given["se"] == 0).any():
            rounded = 0 < typical(given["se"]) <= 5 * last_decimal(given["beta"]) <= 0.05
            given["se"] = np.where(zero & rounded, np.nan, given["se"])  # Then p or z gives it.
        beta, se, z = statistics(given | {"mlog10p": np.where(stated >= 0, stated, np.nan)}, len(self))
        effect, other = self.alleles()
        chrom, pos = self.sites()
        snp = keys.tidy_ids(self.text("snp"))
        if snp.null_count:
            pieces = (
                pa.array(chrom, mask=chrom == 0),
                pa.array(pos, mask=pos == 0),
                other.fill_null("N"),
                effect,
            )
            snp = pc.coalesce(snp, pc.binary_join_element_wise(*(p.cast(pa.string()) for p in pieces), ":"))
        columns = {"snp": snp, "chrom": chrom, "pos": pos, "effect_allele": effect, "other_allele": other}
        columns |= {"z": z} | self._frequencies()
        if given.keys() != {"z"}:
            columns |= {"beta": beta, "se": se}
        if "p" in self or "mlog10p" in self:
            columns["mlog10p"] = stated
        elif given.keys() >= {"z", "se"}:
            columns["stated_z"] = given["z"]
        columns |= {field: self.numbers(field) for field in ("info", *_SIZES) if field in self}
        if "allele_number" in self and "n" not in self:
            columns["n"] = self.numbers("allele_number") / 2
        # These stay without z until the whole file can give them a standard error.
        zero_p = np.isinf(stated) & np.isnan(se) & np.isfinite(beta) & (beta != 0)
        unknown = np.full(len(self), np.nan)
        faults = {
            "standard error is not above 0": given.get("se", unknown) <= 0,
            NEGATIVE_RATIO: (given.get("odds_ratio", unknown) < 0) & np.isnan(z),
            "no statistic": (~np.isfinite(z) | np.isinf(se)) & ~zero_p,
            "no effect allele": mask(effect.is_null()),
            "the two alleles are the same": mask(pc.equal(effect, other)),
            "no ID or position": mask(snp.is_null()),
        }
        changes = {
            "standard error from limits, z or p": ~np.isnan(se) & np.isnan(given.get("se", np.nan)),
            FROM_RATIO: np.isnan(given.get("beta", np.nan)) & ~np.isnan(given.get("odds_ratio", unknown)),
        }
        return Converted(columns, faults, changes)

    def _frequencies(self) -> dict[str, Floats]:
        eaf = self.numbers("eaf")
        if "other_af" in self:
            eaf = filled(eaf, 1 - self.numbers("other_af"))
        if "allele_count" in self:
            alleles = filled(self.numbers("allele_number"), 2 * self.numbers("n"))
            with np.errstate(divide="ignore", invalid="ignore"):
                eaf = filled(eaf, self.numbers("allele_count") / alleles)
        if "control_af" in self:
            eaf = filled(eaf, self.numbers("control_af"))
        given = {field: self.numbers(field) for field in ("maf", "frequency") if field in self}
        return given | {"eaf": eaf} if any(field in self for field in _OF_EAF) else given


def _among(cells: pa.Array, values: Sequence[str]) -> Mask:
    coded = pc.dictionary_encode(cells.cast(pa.string()))
    hits = [text.strip(' "').lower().removesuffix(".0") in values for text in coded.dictionary.to_pylist()]
    return np.array([*hits, False])[coded.indices.fill_null(-1).to_numpy()]


def _allele(text: pa.Array) -> pa.Array:
    upper = pc.ascii_upper(text)
    odd = pc.is_in(upper, pa.array(["TRUE", "0", "?", ""]))
    if not odd.true_count:
        return upper
    # R reads a column of T as logical, and writes it back as TRUE.
    return pc.if_else(odd, pc.if_else(pc.equal(upper, "TRUE"), "T", NO_TEXT), upper)

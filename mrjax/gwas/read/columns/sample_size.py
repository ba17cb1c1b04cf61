"""Each variant's sample size, from a file's columns and notes and from what the user says."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from mrjax.errors import InputError, warn
from mrjax.gwas.formats.notes import Notes
from mrjax.gwas.formats.recognise import Header
from mrjax.gwas.io.cells import Floats
from mrjax.gwas.options import PLAUSIBLE_N, ReadOptions, remedy
from mrjax.gwas.read.columns.effects import filled, typical
from mrjax.gwas.study import Gwas


class SampleSize(NamedTuple):
    """Each variant's n, its kind, the study's share of cases, and a remark on any choice of kind."""

    n: Floats
    kind: str | None
    case_share: float | None
    remarks: tuple[str, ...] = ()


def sample_size(
    path: Path, header: Header, columns: Mapping[str, Any], notes: Notes, options: ReadOptions
) -> SampleSize:
    """The file's own n: the total per variant, else the effective n, else the study's total."""
    rows = len(columns["z"])

    def column(name: str) -> Floats | None:
        values = columns.get(name)
        if values is None or np.isnan(values).all():
            return None
        return np.where((values > 0) & np.isfinite(values), values, np.nan)

    plain, cases, controls, effective, half = map(
        column, ("n", "cases", "controls", "n_effective", "n_half_effective")
    )
    # The total and the effective n that the counts imply: of each variant, and of the whole study.
    summed = pooled = people = balanced = share = None
    study_cases, study_controls = (options.cases, options.controls) if options.cases else notes[1:3]
    if study_cases and study_controls:
        people = study_cases + study_controls
        share, balanced = study_cases / people, 4 * study_cases * study_controls / people
    if cases is not None and controls is not None:
        summed = cases + controls
        pooled = 4 * cases * controls / summed
    everyone = plain if summed is None else summed
    if cases is not None and everyone is not None and not options.cases:
        share = typical(cases / everyone)

    # A meta-analysis adds up its cohorts' effective n, which comes to a little less than the pooled one.
    most_effective = balanced if pooled is None else np.fmax.reduce(pooled)
    plain_is_effective = False
    if plain is not None and summed is not None and most_effective:
        largest = np.fmax.reduce(plain)
        if largest < 0.02 * most_effective:  # A count of studies.
            plain = None
        elif largest < 0.95 * np.fmax.reduce(summed) and largest < 1.02 * most_effective:
            effective, plain, plain_is_effective = plain if effective is None else effective, None, True
    if half is not None:
        effective = 2 * half
    elif effective is not None and most_effective:
        least = 0 if header.layout.name.startswith("PGC") else 0.4
        if least < np.fmax.reduce(effective) / most_effective < 0.51:
            effective = 2 * effective  # Some releases call half the effective n "Neff".

    # The user's n replaces a study's total, but is compared with a column: see ``with_given_n``.
    of_study = [] if options.n else [people, notes.n]
    totals = [(n, "total") for n in (plain, summed, *of_study)]
    if options.n_kind == "effective":
        rest = [] if options.n else [balanced, notes.n]
        candidates = [(n, "effective") for n in (effective, pooled, plain, *rest)]
    else:
        place = len(totals) if options.n_kind else 0 if plain_is_effective else 2
        candidates = [*totals[:place], (effective, "effective"), *totals[place:]]
    n, kind = next((pair for pair in candidates if pair[0] is not None), (None, None))
    share = share if share and 0 < share < 1 else None
    sizes = n if isinstance(n, np.ndarray) else np.full(rows, n or np.nan)
    if n is None or (options.n and not PLAUSIBLE_N[0] <= typical(sizes) <= PLAUSIBLE_N[1]):
        return SampleSize(np.full(rows, np.nan), None, share)
    if not PLAUSIBLE_N[0] <= typical(sizes) <= PLAUSIBLE_N[1]:
        raise InputError(
            f"The sample size in {path} is about {np.nan_to_num(typical(sizes)):g}, which is implausible. "
            f"If it is 100000, {remedy(path, 'n', 100000)}."
        )
    remarks: tuple[str, ...] = ()
    total = summed if plain is None else plain
    if effective is not None and total is not None:
        remarks = (
            f"the file has both the total n ({typical(total):,.0f}) and the effective n "
            f"({typical(effective):,.0f}), and the {kind} n was taken (n_kind chooses)",
        )
    # The user knows best what a lone column holds, whatever its name.
    return SampleSize(sizes, options.n_kind or kind, share, remarks)


def with_given_n(gwas: Gwas, options: ReadOptions) -> Gwas:
    """Apply the user's n and counts, comparing n with the file's own."""
    n, share, kind = options.n, gwas.case_share, gwas.n_kind and (options.n_kind or gwas.n_kind)
    if options.cases and options.controls:
        share = options.cases / (options.cases + options.controls)
        balance = 4 * share * (1 - share) if options.n_kind == "effective" else 1
        n = n or (None if kind else balance * (options.cases + options.controls))
    if not n:
        return replace(gwas, n_kind=kind, case_share=share)
    own, sizes = gwas.variants["n"].to_numpy(np.float64), np.full(len(gwas.variants), float(n))
    remarks, kind = gwas.remarks, options.n_kind or "total"
    if not np.isnan(own).all():
        usual = typical(own)
        agrees = 0.9 * usual <= n <= 1.1 * np.fmax.reduce(own)
        of_other_kind = n < usual if kind == "effective" else gwas.n_kind == "effective" and n > usual
        fault = f"n = {n:,.0f} disagrees with the n of {gwas.path or gwas.name}, which is about {usual:,.0f}."
        if options.replaces_n:
            if not (agrees or of_other_kind):
                warn(f"{fault} It replaces the file's, as asked.")
        elif agrees:
            sizes, kind = filled(own, n), gwas.n_kind or kind
            remarks += (f"n = {n:,.0f} agrees with the file's own n, which is used where it has one",)
        else:
            raise InputError(
                f"{fault} The option is for files that have no n, so leave it out. If the file's own is "
                f"wrong, {remedy(gwas.path, 'n', round(n))}."
            )
    return replace(
        gwas, variants=gwas.variants.assign(n=sizes), n_kind=kind, case_share=share, remarks=remarks
    )

"""A user's LD matrix, matched to a table's instruments and their effect alleles."""

import re

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from mrjax.alleles import align, spellings
from mrjax.errors import InputError
from mrjax.kernels.region.ld import Ld, LowRank
from mrjax.methods.instruments import Floats, Instruments
from mrjax.runtime.launcher import empty_aligned

# LD matrices are often saved with three or four decimals.
_ROUNDING = 1e-3
# TwoSampleMR's ld_matrix() writes rs123_A_G, where the correlations are those of the first allele.
_WITH_ALLELES = re.compile(r"(.+)[_:]([ACGTID]+)[_:]([ACGTID]+)")
# Rows and columns that are only numbered, as R's V1, V2 and so on are.
_NUMBERED = re.compile(r"(?!RS)(\D*)(\d+)")


def aligned_ld(ld: ArrayLike, instruments: Instruments) -> Floats:
    """The correlations between the instruments' effect alleles, in the instruments' order.

    A matrix with labels is matched by them. One without has a row for each row of the user's table.
    """
    if isinstance(ld, pd.DataFrame) and ld.shape[1] == len(ld) + 1:
        ld = ld.set_index(ld.columns[0])
    if np.ndim(ld) != 2 or np.shape(ld)[0] != np.shape(ld)[1]:
        raise InputError(f"ld must have one row and one column for each variant; it is {np.shape(ld)}.")
    axes = ld.axes if isinstance(ld, pd.DataFrame) else []
    # A matrix from mr.ld_matrix has just the table's IDs, which spares the search for each.
    ids = pd.Index(instruments.frame["snp"]) if axes and "snp" in instruments else None
    is_ordered = ids is not None and all(map(ids.equals, axes)) and not ids.hasnans
    labelled = [axis for axis in axes if not is_ordered and _has_names(axis, instruments)]
    if is_ordered:
        rows = columns = np.arange(instruments.count)
        signs = np.ones(instruments.count)
    elif labelled:
        (rows, row_signs), (columns, signs) = (_locate(labelled[end], instruments) for end in (0, -1))
        # If only one axis names the alleles, they hold for both.
        signs = signs if (signs < 0).any() else row_signs
    elif np.shape(ld)[0] == (size := len(instruments.given)):
        rows = columns = instruments.positions()
        signs = np.ones(instruments.count)
    else:
        raise InputError(f"ld must be {size} by {size} to match the table; it is {np.shape(ld)}.")
    try:
        matrix = np.asarray(ld)
        if not all(np.array_equal(places, np.arange(len(matrix))) for places in (rows, columns)):
            matrix = matrix.take(rows, axis=0).take(columns, axis=1)
        matrix = matrix.astype(np.float64, copy=False)
    except ValueError as error:
        raise InputError(f"ld must hold numbers: {error}.") from error
    _require_correlations(matrix)
    return matrix * np.outer(signs, signs) if (signs < 0).any() else matrix


def region_ld(ld: Ld, instruments: Instruments) -> Ld:
    """``aligned_ld`` for the methods that also take the factor of a matrix, in the order of the table."""
    if not isinstance(ld, LowRank):
        return aligned_ld(ld, instruments)
    factor = np.asarray(ld.factor, dtype=np.float64)
    if factor.ndim != 2 or len(factor) != len(instruments.given):
        raise InputError(f"The factor of ld must have a row for each of {len(instruments.given)} variants.")
    if not np.abs(np.einsum("ij,ij->i", factor, factor) - 1).max() <= _ROUNDING:
        raise InputError("Each row of the factor of ld must have length 1.")
    return LowRank(factor if len(factor) == instruments.count else factor[instruments.positions()])


def padded_ld(ld: Ld, size: int) -> Ld:
    """An aligned matrix, or its factor, with rows of zeros up to ``size``."""
    is_factor = isinstance(ld, LowRank)
    values = ld.factor if is_factor else ld.T if ld.flags.f_contiguous else ld
    if len(values) == size:
        return ld
    rows, columns = values.shape
    padded = empty_aligned(size, columns if is_factor else size)
    padded[:rows, :columns], padded[:rows, columns:], padded[rows:] = values, 0, 0
    return LowRank(padded) if is_factor else padded


def _require_correlations(matrix: Floats) -> None:
    # Comparing a large matrix with its transpose is slow. Two products tell whether that is needed.
    probe = np.cos(np.arange(len(matrix)))
    is_symmetric = np.abs(matrix @ probe - probe @ matrix).max() < 1e-9
    asymmetry = 0 if is_symmetric else abs(matrix - matrix.T).max()
    faults = asymmetry, abs(matrix.diagonal() - 1).max(), matrix.max() - 1, -1 - matrix.min()
    if not np.max(faults) <= _ROUNDING:
        raise InputError("ld must be a complete, symmetric matrix of correlations, with 1 on its diagonal.")


def _ids(instruments: Instruments) -> list[str]:
    ids = instruments.frame["snp"] if "snp" in instruments else instruments.frame.index
    return [str(name).strip().upper() for name in ids]


def _has_names(axis: pd.Index, instruments: Instruments) -> bool:
    if isinstance(axis, pd.RangeIndex):
        return False
    labels = [str(label).strip().upper() for label in axis]
    if "snp" in instruments and not set(_ids(instruments)).isdisjoint(labels):
        return True
    parts = [(match[1], int(match[2])) for match in map(_NUMBERED.fullmatch, labels) if match]
    return len(parts) < len(labels) or parts != sorted(parts)


def _locate(axis: pd.Index, instruments: Instruments) -> tuple[np.ndarray, Floats]:
    """Each instrument's place among the labels, and -1 where the label counts the other allele."""
    places: dict[str, list[tuple[int, tuple[str, str] | None]]] = {}
    for place, label in enumerate(str(label).strip().upper() for label in axis):
        places.setdefault(label, []).append((place, None))
        if parts := _WITH_ALLELES.fullmatch(label):
            places.setdefault(parts[1], []).append((place, (parts[2], parts[3])))
    ids = _ids(instruments)
    if missing := [row for row, name in enumerate(ids) if name not in places]:
        if "snp" not in instruments:
            raise InputError(
                f"ld has labels, such as {axis[0]}, but the table has no snp column to match them by. Add "
                "one, or give ld as a plain array in the order of the table's rows."
            )
        raise InputError(
            f"ld has no label for {instruments.frame['snp'].iloc[missing[0]]} ({len(missing)} of the "
            f"{len(ids)} instruments have none). Its labels look like {axis[0]}. Remove them, or "
            "give ld as a plain array in the order of the table's rows."
        )

    found = []
    for name, alleles in zip(ids, _alleles(instruments), strict=True):
        matches = []
        for place, counted in places[name]:
            if counted and not alleles[0]:
                raise InputError(
                    f"The label {axis[place]} of ld names alleles, but the table has no effect_allele to "
                    "compare them with. Add it or, if ld is already on the effect alleles, label it by ID."
                )
            if not counted:
                matches.append((place, 1.0))
            elif alleles[0] in counted and not alleles[1]:
                matches.append((place, 1.0 if alleles[0] == counted[0] else -1.0))
            elif (alignment := align(alleles, counted)).matches:
                matches.append((place, -1.0 if alignment.swapped else 1.0))
        if len(matches) != 1:
            label, own = axis[places[name][0][0]], "/".join(filter(None, alleles))
            raise InputError(
                f"ld must have one row and one column for each variant, but has several for {label}."
                if matches
                else f"The alleles of {label} in ld are not the table's, {own}. Remove that instrument."
            )
        found += matches
    rows, signs = zip(*found, strict=True)
    return np.array(rows), np.array(signs)


def _alleles(instruments: Instruments) -> list[tuple[str | None, str | None]]:
    def column(kind: str) -> list[str | None]:
        names = [name for name in (f"{kind}_exposure", kind, f"{kind}_outcome") if name in instruments]
        return spellings(instruments.frame[names[0]]) if names else [None] * instruments.count

    return list(zip(column("effect_allele"), column("other_allele"), strict=True))

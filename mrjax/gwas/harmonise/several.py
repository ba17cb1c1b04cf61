"""Several exposures and an outcome, on the first exposure's effect allele."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from os import PathLike
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from mrjax.errors import InputError
from mrjax.gwas.checks.selection import HIT_Z
from mrjax.gwas.ledger import Ledger
from mrjax.gwas.read.reader import Gwas, read_gwas
from mrjax.runtime.files import StrPath

GwasLike: TypeAlias = StrPath | Gwas | pd.DataFrame

SHARED = ("snp", "chrom", "pos", "effect_allele", "other_allele")
PER_TRAIT = ("eaf", "beta", "se", "z", "mlog10p", "n")
_ROW = "row of the first exposure"


def harmonise_several(
    exposures: Sequence[GwasLike] | Mapping[str, GwasLike],
    outcome: GwasLike,
    pairwise: Callable[[GwasLike, GwasLike, str], Any],
) -> tuple[pd.DataFrame, Ledger]:
    """The variants that every study has, with each exposure's columns under its name.

    ``pairwise`` harmonises the first exposure with another study, which messages call by the role given.
    """
    (leader, first), *others = _named(exposures).items()
    numbered = _table(first).assign(**{_ROW: np.arange(len(_table(first)))})
    first = replace(first, variants=numbered) if isinstance(first, Gwas) else numbered

    with_outcome = pairwise(first, outcome, "outcome")
    paired, ledger = with_outcome.variants.set_index(_ROW), with_outcome.ledger
    parts, shared = {leader: _columns(paired, "exposure", f"exposure_{leader}")}, paired.index
    hits = paired.index[paired["z_exposure"].abs() > HIT_Z]
    for name, other in others:
        joined = pairwise(first, other, "other exposure")
        parts[name] = _columns(joined.variants.set_index(_ROW), "outcome", f"exposure_{name}")
        if (found := hits.isin(parts[name].index).sum()) < 0.8 * len(hits) and _is_only_hits(_table(other)):
            raise InputError(
                f"The exposure {name} lists only its own hits, so it has just {found:,} of the {len(hits):,} "
                f"of {leader}. Each exposure's effects are needed at all instruments: give its complete file."
            )
        shared = shared[shared.isin(parts[name].index)]
        ledger += Ledger((replace(joined.ledger.steps[0], name=f"harmonise exposure {name}"),))
    if shared.empty:
        raise InputError("No variant is in every exposure and the outcome with matching alleles.")
    lost = {"absent from another exposure, or not harmonised with it": len(paired) - len(shared)}
    ledger = ledger.step("match the exposures", len(paired), lost)

    frames = [paired[list(SHARED)], *parts.values(), _columns(paired, "outcome", "outcome")]
    variants = pd.concat([frame.loc[shared] for frame in frames], axis="columns").reset_index(drop=True)
    strongest = variants[[f"mlog10p_exposure_{name}" for name in parts]].max(axis="columns")
    eaf = variants[f"eaf_exposure_{leader}"]
    return variants.assign(
        eaf_exposure=eaf, mlog10p_exposure=strongest, pval_selection=10**-strongest
    ), ledger


def _named(exposures: Sequence[GwasLike] | Mapping[str, GwasLike]) -> dict[str, Any]:
    """The studies, read, under their keys, their own names, or else their places in the list."""
    given = exposures.values() if isinstance(exposures, Mapping) else exposures
    studies = [read_gwas(study) if isinstance(study, str | PathLike) else study for study in given]
    if not studies or not all(isinstance(study, Gwas | pd.DataFrame) for study in studies):
        raise InputError("Several exposures are a list or dict of paths, results of read_gwas or DataFrames.")
    own = [study.name if isinstance(study, Gwas) else str(place) for place, study in enumerate(studies, 1)]
    names = [str(name).strip() for name in (exposures if isinstance(exposures, Mapping) else own)]
    if len({*names, "outcome", ""}) < len(names) + 2:
        raise InputError(
            f'Exposures need distinct names other than "outcome"; got {", ".join(names)}. Give them as a '
            'dict, such as {"ldl": ..., "hdl": ...}.'
        )
    return dict(zip(names, studies, strict=True))


def _columns(table: pd.DataFrame, role: str, name: str) -> pd.DataFrame:
    names = {f"{kind}_{role}": f"{kind}_{name}" for kind in PER_TRAIT}
    return table[list(names)].rename(columns=names)


def _table(study: Any) -> pd.DataFrame:
    return study.variants if isinstance(study, Gwas) else study


def _is_only_hits(table: pd.DataFrame) -> bool:
    z = table["z"].astype(float) if "z" in table else table["beta"].astype(float) / table["se"].astype(float)
    return bool((z.dropna().abs() > HIT_Z).mean() > 0.9)

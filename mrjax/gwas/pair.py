"""From GWAS files to one genome-wide table of clean, harmonised variants."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import pandas as pd

from mrjax.columns import TRAITS
from mrjax.errors import InputError
from mrjax.files import StrPath
from mrjax.gwas.harmonise import harmonise
from mrjax.gwas.ld_scores import LdScores
from mrjax.gwas.ledger import Ledger
from mrjax.gwas.quality import attach_ld_scores, control_quality
from mrjax.gwas.read import Gwas, as_gwas
from mrjax.parallel import side_by_side

Source = StrPath | Gwas


@dataclass(frozen=True, eq=False)
class Pair:
    """Harmonised variants of an exposure and an outcome, and how they came to be these."""

    variants: pd.DataFrame
    ledger: Ledger


def load_trait(source: Source, scores: LdScores | None, n: float | None, role: str) -> Gwas:
    """Read a GWAS, cut it to the variants with an LD score if there are scores, and control its quality."""
    gwas = as_gwas(source, keep=None if scores is None else scores.variants, n=n)
    gwas.require("other_allele", "Harmonising")
    gwas.require("n", "Standardising effects")
    variants = gwas.variants if scores is None else attach_ld_scores(gwas.variants, scores.variants)
    variants, ledger = control_quality(variants, gwas.name)
    steps = tuple(replace(step, name=f"{role}: {step.name}") for step in (gwas.ledger + ledger).steps)
    return replace(gwas, variants=variants, ledger=Ledger(steps))


def load_traits(sources: Sequence[Source], scores: LdScores | None, n: Sequence[float | None]) -> list[Gwas]:
    """``load_trait`` for the exposure and, if given, the outcome, side by side."""
    if len(n) != len(sources):
        raise InputError(f"n needs one entry per GWAS, None where the file has its own; got {n}.")
    return side_by_side(
        *(
            partial(load_trait, source, scores, size, role)
            for source, size, role in zip(sources, n, TRAITS, strict=False)
        )
    )


def pair_up(exposure: Gwas, outcome: Gwas) -> Pair:
    """Harmonise two cleaned traits. An rsID names the same variant in every genome build."""
    lean = replace(exposure, variants=exposure.variants.drop(columns=["maf", "info"]))
    harmonised = harmonise(lean, outcome, across_builds=True)
    return Pair(harmonised.variants, exposure.ledger + outcome.ledger + harmonised.ledger)

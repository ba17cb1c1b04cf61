"""From MR-APSS's options and background to the kernel's model of how the instruments were selected."""

import math
from typing import Any

import numpy as np

from mrjax.background import Background
from mrjax.errors import InputError
from mrjax.kernels import apss as kernel
from mrjax.kernels.base import Effects
from mrjax.normal import p_of_z, z_of_p
from mrjax.options import p_threshold, require_choice

SELECTIONS = ("clumped", "threshold", "scaled", "none")


def selection_name(background: Background, selection: str | None) -> str:
    knows_clumping = background.kappa is not None or background.learned is not None
    chosen = selection or background.selection or ("clumped" if knows_clumping else None)
    if chosen is None:
        raise InputError(
            "apss must be told how the instruments were selected (selection=, or --selection): "
            "clumped for index SNPs, threshold for unlinked SNPs, scaled, or none."
        )
    require_choice("selection", chosen, SELECTIONS)
    return chosen


def selection_model(
    effects: Effects | None, background: Background, chosen: str, threshold: float | None
) -> tuple[float, kernel.Selection | kernel.Learned]:
    """The selection's p-value threshold and the kernel's form of it, from options and defaults."""
    learned = background.learned if chosen == "clumped" else None
    # Stacked tables are not here. Theirs come later, through ``Steps.by_strength``.
    strengths = np.abs(effects.x / effects.se_x)[effects.weight > 0] if effects else np.full(1, np.nan)
    level = background.threshold if threshold is None and not learned else threshold
    if level is None:
        z = float(learned.z_threshold if learned else strengths.min())
        level = float(level_of(z))
    else:
        z = z_of_p(p_threshold("threshold", level))

    rule: Any
    if learned:
        rule = kernel.Learned._make(learned._replace(z_threshold=np.array(z)))
        if effects and not was_learned_for(rule, strengths.min(), strengths.max()):
            raise InputError(
                f"The selection was learned for |z| from {z:.3g} to {learned.z_limit:.3g}, but the table's "
                f"run from {strengths.min():.3g} to {strengths.max():.3g}. Use that run's instruments."
            )
    else:
        z *= threshold_factor(chosen, background)
        kappa = 0 if chosen != "clumped" else 1 if background.kappa is None else background.kappa
        rule = kernel.Selection._make((z, kappa == 1, None if kappa in (0, 1) else kappa))
    return float(level), rule


def level_of(z: Any) -> Any:
    """The p-value of a threshold, rounded so that one which came from a p-value reads as that p-value."""
    return np.char.mod("%.12g", p_of_z(z)).astype(float)


def was_learned_for(rule: kernel.Learned, weakest: Any, strongest: Any) -> Any:
    return (rule.z_threshold * (1 - 1e-3) <= weakest) & (strongest <= rule.z_limit)


def threshold_factor(selection: str, background: Background) -> float:
    return {"none": 0, "scaled": math.sqrt(background.c[0, 0])}.get(selection, 1)

"""Coverage of the intervals of mr.mediation, as in docs/several-exposures.md."""

from typing import NamedTuple

import numpy as np
import pandas as pd
import typer

import mrjax as mr
from mrjax.errors import TooFewInstruments, keeping_warnings

EFFECTS = ("total", "direct", "indirect", "share")


class Design(NamedTuple):
    """Each trait has ``causal`` variants of its own, whose z-scores have the SD ``strength``.

    The exposure's reach the mediators through ``onto``, so the direct effect reuses the total's instruments.
    The table keeps what passes 5e-8 for any trait: in the same data, or in other people if ``third_sample``.
    ``pleiotropy`` is the SD of each variant's own effect on the later traits, in standard errors.
    """

    onto: tuple[float, ...] = (0.4,)
    onwards: tuple[float, ...] = (0.3,)
    direct: float = 0.2
    causal: int = 300
    strength: float = 6.0
    mediator_strength: float | None = None
    pleiotropy: float = 0.0
    overlap: float = 0.0
    outcome_se: float = 1.5
    heavy_tails: bool = False
    third_sample: bool = False

    @property
    def truth(self) -> dict[str, float]:
        indirect = np.dot(self.onto, self.onwards)
        total = self.direct + indirect
        return dict(zip(EFFECTS, (total, self.direct, indirect, indirect / total), strict=True))

    @property
    def correlation(self) -> np.ndarray:
        return self.overlap + (1 - self.overlap) * np.eye(len(self.onto) + 2)

    def draw(self, random: np.random.Generator) -> pd.DataFrame:
        count = len(self.onto) + 1
        size = count * self.causal
        own = random.standard_t(3, size) / np.sqrt(3) if self.heavy_tails else random.normal(size=size)
        true = self.strength * own * (np.arange(size) // self.causal == np.arange(count)[:, None])
        true[1:] *= (self.mediator_strength or self.strength) / self.strength
        true[1:] += np.outer(self.onto, true[0]) + random.normal(0, self.pleiotropy, (count - 1, size))
        outcome = [self.direct, *self.onwards] @ true + random.normal(
            0, self.pleiotropy * self.outcome_se, size
        )
        se = np.outer([1] * count + [self.outcome_se], random.lognormal(0, 0.25, size))
        beta = [*true, outcome] + se * (np.linalg.cholesky(self.correlation) @ random.normal(size=se.shape))
        chooser = random.normal(true, se[:-1]) if self.third_sample else beta[:-1]
        kept = (np.abs(chooser) > 5.4513 * se[:-1]).any(axis=0)
        names = ["exposure_x", *(f"exposure_m{index}" for index in range(1, count)), "outcome"]
        columns = [f"{kind}_{name}" for kind in ("beta", "se") for name in names]
        return pd.DataFrame(0.003 * np.vstack([beta, se])[:, kept].T, columns=columns)


DESIGNS = {
    "usual": Design(),
    "no effect on the mediator": Design(onto=(0,)),
    "no effect of the mediator": Design(onwards=(0,)),
    "neither": Design(onto=(0,), onwards=(0,)),
    "weak mediation": Design(onto=(0.03,), onwards=(0.04,)),
    "complete mediation": Design(direct=0),
    "opposite paths, small total": Design(direct=-0.09),
    "balanced pleiotropy": Design(pleiotropy=1.5),
    "one sample, correlation 0.5": Design(overlap=0.5),
    "strong winner's curse": Design(causal=2000, strength=3),
    "selected in a third sample": Design(third_sample=True),
    "about 10 instruments a trait": Design(causal=25),
    "heavy tails and pleiotropy": Design(heavy_tails=True, pleiotropy=1),
    "imprecise outcome": Design(outcome_se=12),
    "three mediators": Design(onto=(0.4, 0.2, 0), onwards=(0.3, -0.2, 0.3), pleiotropy=1),
    "precise outcome, large effects": Design(onto=(0.8,), onwards=(0.6,), outcome_se=0.3, causal=1000),
    "few instruments for the mediator": Design(onto=(0.9,), mediator_strength=2.5),
    "weak instruments for the mediator": Design(onto=(0.9,), mediator_strength=1.0),
}


def replicate(design: Design, random: np.random.Generator) -> dict[str, float]:
    options = {"correlation": design.correlation, "threshold": 1 if design.third_sample else 5e-8}
    try:
        with keeping_warnings():
            fit = mr.mediation(design.draw(random), **options)
    except TooFewInstruments:
        return {}
    intervals = {name: getattr(fit, name).ci for name in EFFECTS}
    covered = {name: 100.0 * (low <= design.truth[name] <= high) for name, (low, high) in intervals.items()}
    found = {"power": 100.0 * (fit.indirect.pvalue < 0.05), "flagged": 100.0 * (fit.status != "ok")}
    return {"instruments": fit.n_instruments} | covered | found


def main(quick: bool = False):
    rows = {}
    for seed, (name, design) in enumerate(list(DESIGNS.items())[: 1 if quick else None]):
        random = np.random.default_rng(seed)
        fits = pd.DataFrame([replicate(design, random) for _ in range(100 if quick else 1000)])
        rows[name] = {**fits.mean(), "refused": fits["total"].isna().sum()}
    table = pd.DataFrame(rows).T
    print(table.round(1).to_string())
    return table


if __name__ == "__main__":
    typer.run(main)

"""MR-APSS's background model, and its JSON file."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from mrjax.errors import InputError
from mrjax.runtime.files import StrPath, write_json

FORMAT_VERSION = 1


class LearnedSelection(NamedTuple):
    """What ``mr.analyse`` learned of clumping. ``mrjax.kernels.apss.Learned`` says what the numbers mean."""

    z_threshold: NDArray[np.float64]
    z_limit: NDArray[np.float64]
    z_range: NDArray[np.float64]
    ld_range: NDArray[np.float64]
    chance: NDArray[np.float64]
    shortfall: NDArray[np.float64]

    @classmethod
    def checked(cls, given: Any) -> "LearnedSelection":
        """From a sequence, or a mapping by name."""
        values = [given.get(name) for name in cls._fields] if isinstance(given, Mapping) else given
        shapes = (), (), (2,), (2,), (4,), (3,)
        if not isinstance(values, list | tuple) or len(values) != len(shapes):
            raise InputError(f"learned must hold {', '.join(cls._fields)}.")
        learned = cls._make(map(_numbers, cls._fields, values, shapes))
        if not (0 <= learned.z_threshold < learned.z_limit and min(*learned.z_range, *learned.ld_range) > 0):
            raise InputError("learned must have positive ranges, and z_threshold below z_limit.")
        return learned


@dataclass(frozen=True, init=False, eq=False)
class Background:
    """What polygenicity and sample structure add to every variant's two effects, exposure first.

    Parameters
    ----------
    omega
        Ω, the 2 × 2 genetic covariance per variant and unit of LD score. Zero if left out.
    c
        C, the 2 × 2 LD score intercepts. The identity if left out.
    cov
        The 6 × 6 jackknife covariance of (Ω₁₁, Ω₁₂, Ω₂₂, c₁, c₁₂, c₂), which the ``clumped`` model
        carries into its test and interval.
    kappa
        The power κ of the ``clumped`` selection model. 1 if left out.
    learned
        The ``clumped`` model that ``mr.analyse`` learned from the panel, which takes the place of κ.
    threshold, selection
        How the instruments were selected, if that is known: ``mr.apss`` takes them as its defaults.
    """

    omega: NDArray[np.float64]
    c: NDArray[np.float64]
    cov: NDArray[np.float64] | None
    kappa: float | None
    learned: LearnedSelection | None
    threshold: float | None
    selection: str | None

    def __repr__(self) -> str:
        (o11, o12), (_, o22) = self.omega
        (c1, c12), (_, c2) = self.c
        given = {"selection": self.selection, "threshold": self.threshold, "kappa": self.kappa}
        details = [f"{name} = {value}" for name, value in given.items() if value is not None]
        details += ["learned from the panel"] * (self.learned is not None)
        details += ["with a jackknife covariance"] * (self.cov is not None)
        return (
            f"Background: omega = [[{o11:.4g}, {o12:.4g}], [{o12:.4g}, {o22:.4g}]], "
            f"c = [[{c1:.4g}, {c12:.4g}], [{c12:.4g}, {c2:.4g}]]\n  {', '.join(details)}"
        ).rstrip()

    def __init__(
        self,
        omega: ArrayLike | None = None,
        c: ArrayLike | None = None,
        cov: ArrayLike | None = None,
        kappa: float | None = None,
        *,
        learned: LearnedSelection | Mapping[str, Any] | None = None,
        threshold: float | None = None,
        selection: str | None = None,
    ) -> None:
        values = {
            "omega": np.zeros((2, 2)) if omega is None else _covariance("omega", omega, 2),
            "c": np.eye(2) if c is None else _covariance("c", c, 2),
            "cov": None if cov is None else _covariance("cov", cov, 6),
            "kappa": None if kappa is None else float(_numbers("kappa", kappa, ())),
            "learned": None if learned is None else LearnedSelection.checked(learned),
            "threshold": None if threshold is None else float(_numbers("threshold", threshold, ())),
            "selection": selection,
        }
        for name, value in values.items():
            object.__setattr__(self, name, value)
        if np.linalg.det(self.c) <= 0:
            raise InputError("c must be positive definite: intercepts above 0, and c12² below c1·c2.")
        if self.kappa is not None and not 0 <= self.kappa <= 10:
            raise InputError(f"kappa must lie between 0 and 10; got {kappa}.")

    @property
    def overlap(self) -> float:
        """The correlation of the two studies' errors."""
        return float(self.c[0, 1] / np.sqrt(self.c[0, 0] * self.c[1, 1]))

    @classmethod
    def read(cls, path: StrPath) -> "Background":
        """Read a JSON object with the keys ``omega`` and ``c``. Keys that are not parameters are ignored."""
        try:
            content = json.loads(Path(path).read_bytes())
        except ValueError as error:
            raise InputError(f"{path} is not a JSON file: {error}") from None
        if not isinstance(content, dict) or not {"omega", "c"} & content.keys():
            raise InputError(f'{path} must hold a JSON object with the keys "omega" and "c".')
        if content.get("format_version", 1) not in range(1, FORMAT_VERSION + 1):
            raise InputError(f"{path} was written by a newer mrjax. Upgrade to read it.")
        return cls(**{name: content.get(name) for name in cls.__dataclass_fields__})

    def write(self, path: StrPath, **more: Any) -> None:
        """Write the JSON file that ``read`` and ``mrjax fit --background`` take, with any further keys."""
        learned = {"learned": self.learned and self.learned._asdict()}
        write_json({"format_version": FORMAT_VERSION} | vars(self) | learned | more, path, "background")


def _numbers(name: str, value: ArrayLike, shape: tuple[int, ...]) -> NDArray[np.float64]:
    wanted = f"{' × '.join(map(str, shape))} finite numbers" if shape else "a finite number"
    try:
        array = np.array(value, dtype=np.float64)
    except (TypeError, ValueError):
        raise InputError(f"{name} must be {wanted}.") from None
    if array.shape != shape or not np.isfinite(array).all():
        raise InputError(f"{name} must be {wanted}.")
    return array


def _covariance(name: str, value: ArrayLike, size: int) -> NDArray[np.float64]:
    matrix = _numbers(name, value, (size, size))
    slack = 1e-9 * np.abs(matrix).max()
    if np.abs(matrix - matrix.T).max() > slack or np.linalg.eigvalsh(matrix)[0] < -slack:
        raise InputError(f"{name} must be a covariance matrix: symmetric and positive semidefinite.")
    return matrix

"""What the checks found, and the one way in which a failed check refuses a study."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from mrjax.errors import InputError
from mrjax.options import require_choice

Accept = str | Iterable[str] | None

# The checks that can refuse a study, with what a user asserts by accepting each.
ACCEPTABLE = {
    "alleles": "the effects are for the stated effect allele and only the frequencies are wrong",
    "ancestry": "you mean to combine these populations",
    "signs": "the signs are right",
    "sample_size": "n is right",
    "truncation": "no variant was left out for its p-value",
    "selection": "you mean to select with it anyway",
    "build": "the region is on the exposure's genome build",
}


class Finding(NamedTuple):
    """One check of one study, or of two. ``result`` is passed, noted, corrected, accepted or not tested."""

    check: str
    study: str
    result: str
    detail: str


@dataclass
class Audit:
    """Collects findings, and refuses at the first failed check that the user has not accepted."""

    accept: tuple[str, ...] = ()
    findings: list[Finding] = field(default_factory=list)

    def record(self, check: str, study: str, detail: str, result: str = "passed") -> None:
        self.findings.append(Finding(check, study, result, detail))

    def fail(self, check: str, study: str, problem: str, remedy: str) -> None:
        """Raise an ``InputError`` with the problem and its remedy, or record that it was accepted."""
        if check not in self.accept:
            raise InputError(
                f"{problem} {remedy} If {ACCEPTABLE[check]}, pass accept='{check}' (--accept {check}; in a "
                "manifest, the column accept)."
            )
        self.record(check, study, problem, "accepted")


def accepted_checks(accept: Accept) -> tuple[str, ...]:
    """The names of checks, sorted, from a list or a comma-separated string."""
    texts = accept if isinstance(accept, Iterable) and not isinstance(accept, str) else [accept or ""]
    names = {name.strip().lower().replace("-", "_") for text in texts for name in str(text).split(",")} - {""}
    for name in names:
        require_choice("accept", name, ACCEPTABLE)
    return tuple(sorted(names))


def thinning(count: int, most: int = 20_000) -> slice:
    """Evenly spaced rows, at most ``most`` of them. The checks judge whole studies, so a sample serves."""
    return slice(None, None, count // most + 1)

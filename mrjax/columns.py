"""Column names of instrument tables, and the names other tools give the same columns."""

import functools
import re
from collections.abc import Sequence

from mrjax.errors import InputError

TRAITS = ("exposure", "outcome")
EFFECTS = ("beta_exposure", "se_exposure", "beta_outcome", "se_outcome")

_PER_TRAIT = {
    "beta": ("beta", "b"),
    "se": ("se",),
    "pvalue": ("pvalue", "pval", "p"),
    "n": ("n", "samplesize"),
    "eaf": ("eaf",),
    "effect_allele": ("effect_allele",),
    "other_allele": ("other_allele",),
}
_SUFFIXES = {"exposure": ("exposure", "exp"), "outcome": ("outcome", "out")}
_ALIASES = {
    f"{alias}_{suffix}": f"{name}_{trait}"
    for name, aliases in _PER_TRAIT.items()
    for trait, suffixes in _SUFFIXES.items()
    for alias in aliases
    for suffix in suffixes
} | {
    "snp": "snp",
    "rsid": "snp",
    "ld_score": "ld_score",
    "l2": "ld_score",
    "pval_selection": "pval_selection",
    "pvalue_selection": "pval_selection",
    "mr_keep": "mr_keep",
}
_OF_ONE_EXPOSURE = re.compile(r"(beta|se)[._ ]exposure[._ ](.+)", re.IGNORECASE)


@functools.lru_cache(maxsize=1024, typed=True)
def standard_name(name: object) -> str:
    """Our name for a column of TwoSampleMR, MR-APSS or mr.raps, in any case; other names are kept."""
    if several := _OF_ONE_EXPOSURE.fullmatch(str(name).strip()):
        return f"{several[1].lower()}_exposure_{several[2]}"
    return _ALIASES.get(str(name).strip().lower().replace(".", "_").replace(" ", "_"), str(name))


def standard_names(given: Sequence[object], source: object = "the table") -> list[str]:
    """``standard_name`` of each column of a table, in which no two may mean the same."""
    names = [standard_name(name) for name in given]
    if len(set(names)) < len(names):
        twice = [str(old) for old, new in zip(given, names, strict=True) if names.count(new) > 1]
        raise InputError(f"The columns {', '.join(twice)} of {source} mean the same. Keep one of each.")
    return names

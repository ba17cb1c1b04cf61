"""Column names of instrument tables, and the names other tools give the same columns."""

import functools
import re
import unicodedata

TRAITS = ("exposure", "outcome")
EFFECTS = ("beta_exposure", "se_exposure", "beta_outcome", "se_outcome")

_PER_TRAIT = {
    "beta": ("beta", "b"),
    "se": ("se",),
    "pvalue": ("pvalue", "pval", "p"),
    "n": ("n", "samplesize"),
    "eaf": ("eaf",),
    "effect_allele": ("effect_allele", "effectallele", "ea", "a1"),
    "other_allele": ("other_allele", "otherallele", "non_effect_allele", "oa", "nea", "a2"),
}
_SUFFIXES = {"exposure": ("exposure", "exp"), "outcome": ("outcome", "out")}
_ALIASES = {
    spelling: f"{name}_{trait}"
    for name, aliases in _PER_TRAIT.items()
    for trait, suffixes in _SUFFIXES.items()
    for alias in aliases
    for suffix in suffixes
    for spelling in (f"{alias}_{suffix}", f"{suffix}_{alias}")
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


def label_key(label: object) -> str:
    """A trait's name without the case, spacing and last full stop that typing by hand varies."""
    return " ".join(unicodedata.normalize("NFKC", str(label)).casefold().split()).removesuffix(".")

"""From a header to the column that holds each field. Nothing about alleles is guessed."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from mrjax.errors import InputError
from mrjax.gwas.formats.layouts import ALLELE_PAIRS, LAYOUTS, SYNONYMS, UNKNOWN, Layout, key
from mrjax.gwas.options import Options, remedy
from mrjax.options import require_choice

_EFFECTS = ("beta", "odds_ratio", "hazard_ratio")
_PAIRED = {name for pair in ALLELE_PAIRS for name in pair}
_KNOWN = _PAIRED.union(*SYNONYMS.values(), *(layout.signature.split() for layout in LAYOUTS))


class Plan(NamedTuple):
    """How to read a file: its layout, and the index of each field's column."""

    layout: Layout
    names: Sequence[str]
    fields: dict[str, int]
    rejects: dict[int, tuple[str, str]]
    scale: str

    def column(self, field: str) -> str:
        """The file's own name for a field."""
        return self.names[self.fields[field]]


def is_known(name: str) -> bool:
    """Whether some GWAS layout has a column of this name."""
    return key(name) in _KNOWN


def recognise(path: Path, names: Sequence[str], options: Options) -> Plan:
    """Find the layout of a header, or say which option would settle it."""
    keys = [key(name) for name in names]

    def find(*patterns: str) -> int | None:
        hits = (i for pattern in patterns for i, name in enumerate(keys) if re.fullmatch(pattern, name))
        return next((i for i in hits if keys[i]), None)

    def fits(layout: Layout) -> bool:
        signature = layout.signature.split()
        allowed = "|".join([*signature, layout.only, ""]) if layout.only else ".*"
        return all(find(name) is not None for name in signature) and all(
            re.fullmatch(allowed, k) for k in keys
        )

    if {"betaexposure", "betaoutcome"} <= set(keys):
        raise InputError(f"{path} holds two traits. Read it with read_instruments, or `mrjax fit`.")
    layout = next(filter(fits, LAYOUTS), UNKNOWN)
    trait = key(options.trait or layout.trait)
    special = dict(entry.split("=") for entry in layout.columns.replace("{}", trait).split())
    found = {
        field: find(*(special[field].split(",") if field in special else synonyms))
        for field, synonyms in SYNONYMS.items()
    }
    if layout.trait and found["beta"] is None:
        groups = [name[4:].upper() for name in keys if name.startswith("beta")]
        raise InputError(
            f"{path} has no results for {trait.upper()}, only for {', '.join(groups)}. "
            f"To choose one, {remedy(path, 'trait', groups[0])}."
        )
    chosen = _chosen(path, names, options)
    fields = {field: i for field, i in found.items() if i is not None and i not in chosen.values()}
    if any(chosen.get(field) is not None for field in _EFFECTS):
        fields = {field: i for field, i in fields.items() if field not in _EFFECTS}
    fields = {field: i for field, i in (fields | chosen).items() if i is not None}
    _settle_alleles(path, names, fields, found)
    for field, i in fields.items():
        rivals = [j for j, name in enumerate(keys) if name == keys[i]]
        if layout is UNKNOWN and field in ("beta", "se", "effect_allele"):
            rivals = [
                j for j, name in enumerate(keys) if name in SYNONYMS[field] and j not in chosen.values()
            ]
        if len(rivals) > 1 and field not in chosen:
            raise InputError(
                f"{path} has several columns that could be {field}: {', '.join(names[j] for j in rivals)}. "
                f"To choose, {remedy(path, 'columns', {field: names[i]})}."
            )
    _require_essentials(path, names, fields)
    scale = "unknown"
    if find(layout.linear_binary) is not None:
        scale = "linear_binary"
    elif find(layout.log_odds) is not None or find("logor|logodds|lnor") in (fields.get("beta", -1),):
        scale = "log_odds"
    rejects = {keys.index(name): rule for name, rule in layout.rejects.items() if name in keys}
    return Plan(layout, names, fields, rejects, scale)


def _chosen(path: Path, names: Sequence[str], options: Options) -> dict[str, int | None]:
    """The columns that the user named. None rules a field out."""
    wanted = dict(options.columns) | (
        {"effect_allele": options.effect_allele} if options.effect_allele else {}
    )
    keys = [key(name) for name in names]
    chosen: dict[str, int | None] = {}
    for field, name in wanted.items():
        require_choice("A field in columns", field, SYNONYMS)
        if name and key(name) not in keys:
            raise InputError(f"{path} has no column {name}. It has: {_listed(names)}.")
        chosen[field] = None if not name else names.index(name) if name in names else keys.index(key(name))
    return chosen


def _settle_alleles(
    path: Path, names: Sequence[str], fields: dict[str, int], found: Mapping[str, int | None]
) -> None:
    """Add the other allele, and the frequency columns that are named after either allele."""
    keys = [key(name) for name in names]
    pairs = [(keys.index(a), keys.index(b)) for a, b in ALLELE_PAIRS if a in keys and b in keys]
    if "effect_allele" not in fields:
        if not pairs:
            return
        first, second = (names[i] for i in pairs[0])
        raise InputError(
            f"The layout of {path} is not a known one, and its effect allele could be {first} or {second}. "
            f"See the study's notes; if it is {first}, {remedy(path, 'effect_allele', first)}."
        )
    effect = fields["effect_allele"]
    if "other_allele" not in fields:
        usual = [*pairs, (found["effect_allele"], found["other_allele"])]
        partners = (a if b == effect else b for a, b in usual if effect in (a, b))
        if (other := next(partners, None)) is not None:
            fields["other_allele"] = other
    for field, allele in (("other_af", "other_allele"), ("eaf", "effect_allele")):
        if allele in fields:
            label = re.sub(r"^a(?:llele)?(\d)$", r"(a|allele)?\1", keys[fields[allele]])
            word = "(allele)?(e?af|fre?q|frequency)"
            named = [i for i, name in enumerate(keys) if re.fullmatch(f"{word}{label}|{label}{word}", name)]
            if named and field not in fields:
                fields[field] = named[0]
                if field == "other_af" and fields.get("eaf") == named[0]:
                    del fields["eaf"]


def _require_essentials(path: Path, names: Sequence[str], fields: Mapping[str, int]) -> None:
    has_effect = any(field in fields for field in _EFFECTS)
    has_error = fields.keys() & {"se", "p", "mlog10p"} or fields.keys() >= {"ci_low", "ci_high"}
    needs = {
        "effect_allele": ("the effect allele", "effect_allele" in fields),
        "snp": ("variant IDs or positions", "snp" in fields or fields.keys() >= {"chrom", "pos"}),
        "beta": ("an effect, an odds ratio or z", has_effect or "z" in fields),
        "se": ("a standard error, confidence limits, z or p", has_error or "z" in fields),
    }
    for field, (what, met) in needs.items():
        if not met:
            raise InputError(
                f"{path} has no column for {what}. Its header is: {_listed(names)}. "
                f"If one of these is {field}, {remedy(path, 'columns', {field: 'NAME'})}."
            )


def _listed(names: Sequence[str]) -> str:
    return ", ".join(name[:40] for name in names[:40]) + (", ..." if len(names) > 40 else "")

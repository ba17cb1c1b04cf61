"""From a header to the column that holds each field. Nothing about alleles is guessed."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from mrjax.errors import InputError
from mrjax.gwas.formats.builds import named_in
from mrjax.gwas.formats.layouts import ALLELE_PAIRS, LAYOUTS, SYNONYMS, UNKNOWN, Layout, key
from mrjax.gwas.options import ReadOptions, remedy
from mrjax.options import require_choice

_EFFECTS = ("beta", "odds_ratio", "hazard_ratio")
_PAIRED = {name for pair in ALLELE_PAIRS for name in pair}
_KNOWN = _PAIRED.union(*SYNONYMS.values(), *(layout.signature.split() for layout in LAYOUTS))
# MungeSumstats starts its header so, and writes all of it in capitals. Unlike most tools, it means A2.
_MUNGESUMSTATS = ("SNP", "CHR", "BP", "A1", "A2")
# For each field: what it is, the fields that can take its place, and the names that may well hold it.
_LOOKALIKES = {
    "eaf": ("a frequency", "other_af frequency allele_count control_af maf", r".*(fre?q|[em]af).*|af.*|.*af"),
    "pos": ("a position", "site", r"(?!gen).*(pos(?!ure)|basepair|location|coordinate).*|bp.*|.*bp|ps"),
    "n": (
        "a sample size",
        "n_effective n_half_effective controls allele_number",
        r"(n|num|nr|no|number|total)(of)?(all|obs|tot|ind|sub|part|people|anal|samp|eff|max|meta|gwas).*"
        r"|.*sample(size|n).*|(meta|gwas|all|obs)n|weight",
    ),
}


class MissingColumn(InputError):
    """The header does not say where a field is that a full GWAS needs."""


class Header(NamedTuple):
    """How to read a file: its layout, and the index of each field's column."""

    layout: Layout
    names: Sequence[str]
    fields: dict[str, int]
    rivals: dict[int, str]  # Further columns that could be a field, and so must repeat its column.
    rejects: dict[int, tuple[str, str]]
    scale: str

    def column(self, field: str) -> str:
        """The file's own name for a field."""
        return self.names[self.fields[field]]

    def needed(self) -> list[int]:
        """The columns to read."""
        return sorted({*self.fields.values(), *self.rivals, *self.rejects})


def is_known(name: str) -> bool:
    """Whether some GWAS layout has a column of this name."""
    return key(name) in _KNOWN


def find_column(names: Sequence[str], *patterns: str) -> int | None:
    """The first column that matches the first pattern that any does."""
    keys = [key(name) for name in names]
    for pattern in patterns:
        matches = pattern.__eq__ if pattern.isalnum() else re.compile(pattern).fullmatch
        for i, name in enumerate(keys):
            if name and matches(name):
                return i
    return None


def recognise(
    path: Path, names: Sequence[str], sample: Sequence[Sequence[str]], options: ReadOptions
) -> Header:
    """Find the layout of a header, or say which option would settle it. ``sample`` has the first rows."""
    keys = [key(name) for name in names]
    if {"betaexposure", "betaoutcome"} <= set(keys):
        raise InputError(f"{path} holds two traits. Read it with read_instruments, or `mrjax fit`.")
    chosen = _chosen(path, names, options)
    layout = _layout(names, chosen)
    trait = key(options.trait or layout.trait)
    found = _columns_of(layout, names, trait)
    if layout.trait and found["beta"] is None and "beta" not in chosen:
        groups = [name[4:].upper() for name in keys if name.startswith("beta")]
        raise InputError(
            f"{path} has no results for {trait.upper()}, only for {', '.join(groups)}. "
            f"To choose one, {remedy(path, 'trait', groups[0])}."
        )
    found["snp"] = _id_column(names, sample, found["snp"])
    if options.build:  # A file may give positions in two builds.
        on_build = [i for i, name in enumerate(names) if named_in(name) == options.build]
        found["pos"] = next((i for i in on_build if keys[i] in SYNONYMS["pos"]), found["pos"])
    fields = {field: i for field, i in found.items() if i is not None and i not in chosen.values()}
    if any(chosen.get(field) is not None for field in _EFFECTS):
        fields = {field: i for field, i in fields.items() if field not in _EFFECTS}
    if "trait" in chosen:
        fields.pop("gene", None)
    fields = {field: i for field, i in (fields | chosen).items() if i is not None}
    _settle_alleles(path, names, fields, found)
    _require_essentials(path, names, fields)
    if "hmcode" in keys and "hazard_ratio" in fields:
        fields["hm_code"] = keys.index("hmcode")
    elif "hazard_ratio" in fields.keys() - chosen.keys() and any(name.startswith("hm_") for name in names):
        raise InputError(
            f"{path} was harmonised by the GWAS Catalog, which flips alleles but not hazard ratios, and it "
            "lacks hm_code, which says where. Use the whole file. If its ratios were put right, "
            f"{remedy(path, 'columns', {'hazard_ratio': names[fields['hazard_ratio']]})}."
        )
    rivals: dict[int, str] = {}
    for field in fields.keys() - chosen.keys():
        ambiguous = layout is UNKNOWN and field in ("beta", "se", "effect_allele")
        alike = {keys[fields[field]], *(SYNONYMS[field] if ambiguous else ())}
        rivals |= {j: field for j, name in enumerate(keys) if name in alike and j not in fields.values()}
    scale = "unknown"
    if find_column(names, layout.linear_binary) is not None:
        scale = "linear_binary"
    elif find_column(names, layout.log_odds) is not None or (
        "beta" in fields and keys[fields["beta"]] in ("logor", "logodds", "lnor")
    ):
        scale = "log_odds"
    rules = {name.replace("{}", trait): rule for name, rule in layout.rejects.items()}
    rejects = {keys.index(name): rule for name, rule in rules.items() if name in keys}
    return Header(layout, names, fields, rivals, rejects, scale)


def unused_lookalikes(path: Path, header: Header, options: ReadOptions) -> list[str]:
    """A message for each of frequency, position and n that was not found, though a column may hold it."""
    unused = [name for i, name in enumerate(header.names) if i not in header.fields.values()]
    settled = header.fields.keys() | options.columns.keys() | ({"n"} if options.n else set())
    return [
        f"The column {unused[i]} of {path} looks like {what}, but was not used. If it is {field}, "
        f"{remedy(path, 'columns', {field: unused[i]})}."
        for field, (what, others, pattern) in _LOOKALIKES.items()
        if not settled & {field, *others.split()} and (i := find_column(unused, pattern)) is not None
    ]


def _layout(names: Sequence[str], chosen: Mapping[str, int | None]) -> Layout:
    """The first layout whose signature the header has, or else the first that has one column renamed."""
    munged = _is_mungesumstats(names)
    candidates = []
    for layout in LAYOUTS:
        signature = layout.signature.split()
        allowed = "|".join([*signature, layout.only, ""]) if layout.only else ".*"
        others = (key(name) for i, name in enumerate(names) if i not in chosen.values())
        if (munged and "a1" in signature) or not all(re.fullmatch(allowed, name) for name in others):
            continue
        missing = [pattern for pattern in signature if find_column(names, pattern) is None]
        if not missing:
            return layout
        mapped = [name for field, i in chosen.items() if i is not None for name in SYNONYMS[field]]
        is_mapped = find_column(mapped, missing[0]) is not None
        if len(missing) == 1 and (is_mapped or find_column(names, layout.marks) is not None):
            candidates.append(layout)
    for layout in candidates:
        columns = _columns_of(layout, names, layout.trait) | dict(chosen)
        has_other = columns["other_allele"] is not None or layout.name.startswith("PLINK")
        if columns["effect_allele"] is not None and has_other:
            return layout
    return UNKNOWN


def _is_mungesumstats(names: Sequence[str]) -> bool:
    return tuple(names[:5]) == _MUNGESUMSTATS and all(name == name.upper() for name in names)


def _columns_of(layout: Layout, names: Sequence[str], trait: str) -> dict[str, int | None]:
    """Each field's column, by the layout's own name for it or else by a usual one."""
    special = dict(entry.split("=") for entry in layout.columns.replace("{}", trait).split())
    found = {}
    for field, usual in SYNONYMS.items():
        own = special[field].split(",") if field in special else []
        only_own = own == [""] or (own and layout.exclusive)
        found[field] = find_column(names, *own, *([] if only_own else usual))
    return found


def _id_column(names: Sequence[str], sample: Sequence[Sequence[str]], named: int | None) -> int | None:
    """The column that is named as the ID, unless it has no rsIDs and exactly one other column does."""
    counts = Counter(i for row in sample for i, cell in enumerate(row) if re.fullmatch(r"rs\d+", cell))
    others = [
        i
        for i, count in counts.items()
        if 2 * count > len(sample) and not re.search("prox|tag|near|cond|hm", key(names[i]))
    ]
    if named is not None:  # Beside an ID, a column of lead variants names the locus.
        others = [i for i in others if not re.search("lead|index|top|sentinel|locus|sig", key(names[i]))]
    return others[0] if named not in counts and len(others) == 1 else named


def _chosen(path: Path, names: Sequence[str], options: ReadOptions) -> dict[str, int | None]:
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
        hint = " (MungeSumstats, which writes such headers, means A2; LDSC and most other tools mean A1)"
        raise MissingColumn(
            f"The layout of {path} is not a known one, and its effect allele could be {first} or {second}"
            f"{hint * _is_mungesumstats(names)}. See the study's notes; if it is {first}, "
            f"{remedy(path, 'effect_allele', first)}."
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
    has_site = "site" in fields or fields.keys() >= {"chrom", "pos"}
    needs = {
        "effect_allele": ("the effect allele", "effect_allele" in fields),
        "snp": ("variant IDs or positions", has_site or "snp" in fields),
        "beta": ("an effect, an odds ratio or z", has_effect or "z" in fields),
        "se": ("a standard error, confidence limits, z or p", has_error or "z" in fields),
    }
    for field, (what, met) in needs.items():
        if not met:
            raise MissingColumn(
                f"{path} has no column for {what}. Its header is: {_listed(names)}. "
                f"If one of these is {field}, {remedy(path, 'columns', {field: 'NAME'})}."
            )


def _listed(names: Sequence[str]) -> str:
    return ", ".join(name[:40] for name in names[:40]) + (", ..." if len(names) > 40 else "")

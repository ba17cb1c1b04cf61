"""Proxies for the listed instruments that an outcome lacks, and the account of those that are lost."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from mrjax import progress
from mrjax.errors import InputError, TooFewInstruments, warn
from mrjax.frames import TEXT
from mrjax.gwas.harmonise.candidates import NOT_IN_OUTCOME, Candidates, match_candidates, without_clashes
from mrjax.gwas.harmonise.excerpt import Excerpt
from mrjax.gwas.reference.clump import Linkage
from mrjax.gwas.reference.panel import Panel
from mrjax.gwas.reference.proxies import COLUMNS, NOT_IN_PANEL, WINDOW_KB, find_proxies
from mrjax.workflows.pair.plan import Plan
from mrjax.workflows.pair.reading import Reader

_IDENTITY = ["snp", "chrom", "pos", "effect_allele", "other_allele", "eaf"]
_KEY = ["snp", "effect_allele"]
_PROXY_AS_VARIANT = {
    "proxy": "snp",
    "proxy_chrom": "chrom",
    "proxy_pos": "pos",
    "proxy_effect_allele": "effect_allele",
    "proxy_other_allele": "other_allele",
    "proxy_eaf": "eaf",
}
_REPORTED = [*COLUMNS[:8]]
_NO_PROXIES = pd.DataFrame(columns=_REPORTED, dtype=TEXT).astype({"r2": float, "distance": int})
_NUMBERS = ("r2", "distance", "proxy_eaf", "proxy_chrom", "proxy_pos")


@dataclass(frozen=True, eq=False)
class ProxyTable:
    """The panel's proxies for some instruments, as ``mr.proxies`` gives them.

    An instrument for which none could be sought has one row in ``links``, with the ``obstacle``.
    """

    links: pd.DataFrame
    plan: Plan

    @classmethod
    def of(cls, instruments: pd.DataFrame, panel: Panel, plan: Plan) -> "ProxyTable":
        """From one search of the panel, for the instruments of any number of lists."""
        assert plan.proxy_r2
        variants = instruments[_IDENTITY].astype({"effect_allele": TEXT, "other_allele": TEXT})
        variants = variants.drop_duplicates(_KEY, ignore_index=True)
        links, obstacles = pd.DataFrame(columns=list(COLUMNS)), np.full(len(variants), NOT_IN_PANEL)
        if len(variants):
            with progress.task("Finding proxies"):
                extract = panel.extract(variants)
                if (extract.look_up(variants).found >= 0).any():
                    linkage = Linkage(variants, extract)
                    links, obstacles = find_proxies(
                        linkage, panel, plan.proxy_r2, WINDOW_KB, plan.palindromes
                    )
        barred = variants[_KEY].assign(obstacle=obstacles)[obstacles != ""]
        links = pd.concat([links, barred], ignore_index=True)
        return cls(links.astype({name: float if name in _NUMBERS else TEXT for name in links}), plan)

    def look_up(self, missing: Iterable[str], reader: Reader, outcome: Excerpt) -> Excerpt:
        """The outcome's rows at the proxies of the ``missing`` instruments."""
        wanted = self.links[self.links["snp"].isin(list(missing))].dropna(subset="proxy")
        rows = outcome.variants.head(0)
        if len(wanted):
            try:
                rows = reader.again(_as_variants(wanted), outcome)
            except InputError as error:
                warn(f"No proxy could be looked up in {outcome.study.name}. {error}")
        return replace(outcome, study=replace(outcome.study, variants=rows))

    def add_to(self, candidates: Candidates, outcome: Excerpt) -> Candidates:
        """Give each instrument that the outcome lacks the effect of its best proxy in the ``outcome``.

        No variant stands for two instruments, which would count it twice.
        """
        table, reasons = candidates.variants, candidates.reasons.copy()
        missing = (
            table[_KEY].assign(row=np.arange(len(table)))[reasons == NOT_IN_OUTCOME].drop_duplicates(_KEY)
        )
        if missing.empty:
            return candidates
        links = missing.merge(self.links, on=_KEY)
        obstacles = links.set_index("row")["obstacle"].dropna().to_dict()
        links = links[links.pop("obstacle").isna()]
        links = self._with_outcome(links, outcome) if len(links) else links
        taken, chosen = set(table["snp"][candidates.usable]), dict[int, int]()
        for place in np.lexsort([links["distance"].to_numpy(int), -links["r2"].to_numpy(float)]).tolist():
            row, proxy = links["row"].iloc[place], links["proxy"].iloc[place]
            if row not in chosen and proxy not in taken:
                chosen[row] = place
                taken.add(proxy)
        for row in missing["row"]:
            why = obstacles.get(row) or f"it has no proxy at r² ≥ {self.plan.proxy_r2:g} there"
            if row in links["row"].to_numpy():
                why = "its proxies already stand for other instruments"
            reasons[row] = "" if row in chosen else f"{NOT_IN_OUTCOME}, and {why}"
        if not chosen:
            return Candidates(table, reasons, candidates.changed)
        used = links.iloc[list(chosen.values())].set_index("row")
        used = used.rename(columns={"r2": "proxy_r2", "distance": "proxy_distance"}).drop(
            columns=[*_KEY, "other_allele"]
        )
        columns = {name: used[name].reindex(table.index) for name in used}
        columns |= {name: table[name].fillna(columns[name]) for name in used if name in table}
        return Candidates(
            table.assign(**columns), reasons, candidates.changed | {"replaced by a proxy": len(used)}
        )

    def _with_outcome(self, links: pd.DataFrame, outcome: Excerpt) -> pd.DataFrame:
        """The links whose proxy the outcome has, with its effect for the allele that is in phase."""
        proxies = _as_variants(links).assign(z=1.0)
        found = without_clashes(match_candidates(proxies, outcome, self.plan.palindromes))
        rows = found.variants[found.usable].filter(regex="^snp$|^effect_allele$|_outcome$")
        links = links.merge(rows.rename(columns={"snp": "proxy", "effect_allele": "counted"}), on="proxy")
        turned = (links.pop("counted") != links["proxy_effect_allele"]).to_numpy()
        for name in ("beta_outcome", "z_outcome"):
            links[name] *= np.where(turned, -1, 1)
        return links.assign(eaf_outcome=np.where(turned, 1 - links["eaf_outcome"], links["eaf_outcome"]))


def _as_variants(links: pd.DataFrame) -> pd.DataFrame:
    """Each distinct proxy as a variant of its own."""
    rows = links.drop_duplicates("proxy", ignore_index=True)[list(_PROXY_AS_VARIANT)]
    return rows.rename(columns=_PROXY_AS_VARIANT).astype({"chrom": np.int8, "pos": np.int64})


def proxies_used(candidates: Candidates) -> pd.DataFrame:
    """A row for each instrument that a proxy stands for."""
    if "proxy" not in candidates.variants:
        return _NO_PROXIES.copy()
    rows = candidates.variants.rename(columns={"proxy_r2": "r2", "proxy_distance": "distance"})
    rows = rows.reindex(columns=_REPORTED)
    return (
        rows[candidates.usable & rows["proxy"].notna()]
        .astype({"distance": int, "proxy": TEXT})
        .reset_index(drop=True)
    )


def lost_instruments(exposure: Excerpt, outcome: Excerpt, candidates: Candidates) -> pd.DataFrame:
    """A row for each listed instrument that could not be used, with the ``reason``."""
    faults, lost = dict(outcome.study.unusable), ~candidates.usable
    rows = [(snp, f"in the exposure's file, {fault}") for snp, fault in exposure.study.unusable]
    for snp, reason in zip(candidates.variants["snp"][lost], candidates.reasons[lost], strict=True):
        if snp in faults:
            reason = reason.replace(NOT_IN_OUTCOME, f"in the outcome's file, {faults[snp]}")
        rows.append((snp, reason))
    return pd.DataFrame(rows, columns=["snp", "reason"], dtype=TEXT)


def require_instruments(exposure: Excerpt, outcome: Excerpt, candidates: Candidates) -> None:
    """Refuse a list of which nothing is left, and say why."""
    if not candidates.usable.any():
        raise TooFewInstruments(
            f"No instrument of {exposure.study.name} (IDs like {exposure.variants['snp'].iloc[0]}) "
            f"can be used with {outcome.study.name} (IDs like {outcome.sample['snp'].iloc[0]}): "
            f"{_counts(lost_instruments(exposure, outcome, candidates))}. "
            "Variants match by ID or, if one has no rsID, by position."
        )


def warn_of_losses(lost: pd.DataFrame, candidates: Candidates) -> None:
    """Say how many instruments were lost, and what would keep them."""
    if lost.empty:
        return
    total, reasons = len(lost) + np.count_nonzero(candidates.usable), set(lost["reason"])
    message = f"{len(lost):,} of the {total:,} instruments cannot be used: {_counts(lost)}."
    if NOT_IN_OUTCOME in reasons:
        message += " With a panel (--panel), proxies stand for those that the outcome lacks."
    if any(reason.startswith("palindromic, and frequencies") for reason in reasons):
        message += " If the files share a strand, palindromes='keep' (--palindromes keep) keeps them."
    warn(message)


def _counts(lost: pd.DataFrame) -> str:
    return "; ".join(f"{reason} ({count:,})" for reason, count in lost["reason"].value_counts().items())

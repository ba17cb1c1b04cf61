"""Many traits: every exposure against every outcome."""

import hashlib
import itertools
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from mrjax import progress
from mrjax.errors import InputError, warn
from mrjax.gwas.checks.audit import Accept, accepted_checks
from mrjax.gwas.formats.notes import with_notes
from mrjax.gwas.formats.parquet_index import footer_checksum
from mrjax.gwas.io.blocks import existing
from mrjax.gwas.io.keys import as_text, id_keys
from mrjax.gwas.read.reader import read_listed
from mrjax.gwas.reference.ld_scores import LdScores
from mrjax.gwas.reference.panel import Panel, required_panel
from mrjax.methods import registry
from mrjax.runtime.checkpoints import checkpoints
from mrjax.runtime.executors import Workers, connected
from mrjax.runtime.files import StrPath, checksums
from mrjax.runtime.fingerprints import fingerprint
from mrjax.runtime.outputs import writing
from mrjax.runtime.threads import gather
from mrjax.workflows.pair.plan import WINDOW_KB, Plan, chosen_methods, find_references
from mrjax.workflows.pair.reading import SITE_COLUMNS
from mrjax.workflows.screen.arrays import Arrays
from mrjax.workflows.screen.jobs import Jobs
from mrjax.workflows.screen.manifest import Entry, Manifest, Names, pairs_of, read_manifest
from mrjax.workflows.screen.regions.roles import region_jobs, roles
from mrjax.workflows.screen.regions.run import screen_regions
from mrjax.workflows.screen.result import FILES, FILES_AS_GIVEN, FILES_OF_REGIONS, Screen
from mrjax.workflows.screen.stages import Stages


def screen(
    manifest: Manifest,
    ld_scores: StrPath | LdScores | None = None,
    panel: StrPath | None = None,
    *,
    exposures: Names = None,
    outcomes: Names = None,
    as_given: bool = False,
    methods: registry.Methods | None = None,
    options: Mapping[str, Mapping[str, Any]] | None = None,
    window_kb: float = WINDOW_KB,
    proxies: bool | None = None,
    proxy_r2: float | None = None,
    palindromes: str = "infer",
    hapmap3: StrPath | None = None,
    accept: Accept = None,
    seed: int = 0,
    out: StrPath | None = None,
    executor: Workers = None,
) -> Screen:
    """Test every ordered pair of traits. Each pair's results are those of ``mr.analyse``.

    Parameters
    ----------
    manifest
        A file or table with the columns ``trait`` and ``path``, and perhaps ``role``, ``negative_control``,
        ``n``, ``prevalence``, ``case_share``, ``effects_for``, ``accept`` and reading options such as
        ``scale``. Or a list of paths, or a dict from names to paths. An exposure with a ``region`` is
        analysed as by ``mr.cis``, whose options are then given as ``options={"cis": {...}}``.
    as_given
        Each exposure is a list of instruments, as for ``mr.analyse``. ``exposures``, ``outcomes`` or the
        manifest's roles must say which traits those are. The result keeps every pair's instruments.
    ld_scores, panel, methods, options, window_kb, proxies, proxy_r2, palindromes, hapmap3, accept, seed
        As for ``mr.analyse``.
    exposures, outcomes
        The names of the traits to test as each. By default, all whose ``role`` allows it.
    out
        A folder for the results and for finished work. Given again, it resumes the screen, and only
        what a changed file or option touches is done anew.
    executor
        A ``concurrent.futures`` executor, a Dask client or a Dask scheduler's address. By default, threads
        of this process. Workers must see ``out`` and the input files.

    Returns
    -------
    Screen
        A row per pair and method. A pair that could not be analysed keeps its rows, with a ``reason``.

    Raises
    ------
    InputError
        If the manifest, an option or a reference cannot be used, or no pair can be analysed.

    Examples
    --------
    >>> found = mr.screen("manifest.tsv", methods=["apss", "ivw"], out="screen")
    >>> found.matrix("beta")
    """
    accepted = accepted_checks(accept)
    listed = [
        replace(entry, accept=accepted_checks([*entry.accept, *accepted]))
        for entry in read_manifest(manifest)
    ]
    options = dict(options or {})

    def genome_wide(exposures: Names, outcomes: Names) -> Screen:
        chosen = chosen_methods(methods, as_given)
        for name in (name for name, method in chosen.items() if method.spec.exposures == "several"):
            raise InputError(f"A screen tests one exposure at a time, so it cannot fit {name}.")
        plan = Plan.checked(
            chosen, options, window_kb, seed, palindromes, as_given, proxies, proxy_r2, panel, hapmap3
        )
        wanted = pairs_of(listed, exposures, outcomes, as_given=as_given)
        used = set(itertools.chain(*wanted))
        entries = [entry for entry in listed if entry in used]
        return _genome_wide(
            plan, entries, wanted, *find_references(plan, ld_scores, panel, hapmap3), out, executor
        )

    in_regions, others, against = roles(listed, exposures, outcomes)
    files = [*FILES, *FILES_AS_GIVEN * as_given, *FILES_OF_REGIONS * bool(in_regions)]
    with writing(out, "screen", files, [manifest, hapmap3, *(entry.path for entry in listed)]):
        if not in_regions:
            result = genome_wide(exposures, outcomes)
        else:
            of_cis, first = options.pop("cis", {}), None
            jobs = region_jobs(required_panel(panel), None if others else methods, of_cis, palindromes)
            if others:
                names = ([entry.trait for entry in own] for own in (others, against))
                first = genome_wide(*names)
            else:
                unused: dict[str, object] = {"as_given": as_given, "proxies": proxies, "hapmap3": hapmap3}
                unused |= {"proxy_r2": proxy_r2, "window_kb": window_kb != WINDOW_KB}
                _refuse_in_regions(unused | {f"an option of {name}": True for name in options})
                if ld_scores:
                    warn("Every exposure has a region, so the LD scores are not needed.")
            with checkpoints(out) as done, connected(executor) as pool:
                sums = _checksums_by_path([*in_regions, *against])
                result = screen_regions(in_regions, against, sums, jobs, done, pool)
            result = first.joined(result) if first else result
        result.review()
        if out is not None:
            result.save(out)
    return result


def _refuse_in_regions(given: Mapping[str, object]) -> None:
    for name in (name for name, value in given.items() if value):
        raise InputError(
            f"Every exposure has a region, so {name} does not apply. Leave it out. The analysis of regions "
            "has its own options, such as --set cis.r2=0.1."
        )


def _genome_wide(
    plan: Plan,
    entries: list[Entry],
    wanted: list[tuple[Entry, Entry]],
    reference: Panel | None,
    scores: LdScores | None,
    out: StrPath | None,
    executor: Workers,
) -> Screen:
    """The screen of the exposures that have no region."""
    sites, m = (scores.variants, scores.m) if scores else (None, None)
    if sites is None and plan.fits_on_genome:
        first = wanted[0][0]
        sites = read_listed(first.path, None, **first.options).gwas.variants[SITE_COLUMNS]

    with checkpoints(out) as done, connected(executor) as pool:
        found = _checksums_by_path(entries)
        sums = {entry: found[entry.path] for entry in entries}
        of_panel = checksums(reference.files() if reference else [])
        of_scores = checksums(scores.files if scores else [])
        sites_key = None if sites is None else fingerprint(_digest(sites), m)
        keys = {entry: _trait_key(entry, sites_key, sums[entry], of_panel) for entry in entries}
        common = fingerprint(plan, list(of_panel.values()))
        pairs = {
            fingerprint(common, [(keys[entry], entry.prevalence, entry.case_share) for entry in pair]): pair
            for pair in wanted
        }
        jobs = Jobs(Arrays(done.folder / "arrays"), sites_key, m, plan, reference)
        failures = {keys[entry]: own for entry, own in sums.items() if isinstance(own, str)}
        results = Stages(done, pool, jobs, keys, common, failures).finish(pairs, sites)
        ledgers = done.rows(key for key in keys.values() if key in done)

    read = {entry.trait: own for entry, own in sums.items() if isinstance(own, dict)}
    inputs = {"traits": read, "ld_scores": of_scores, "panel": of_panel}
    return Screen.assembled(results, pairs, ledgers, failures, keys, plan.to_dict(), plan.seed, inputs)


def _checksums_by_path(entries: list[Entry]) -> dict[Path, dict[str, str] | str]:
    paths = list(dict.fromkeys(entry.path for entry in entries))
    with progress.task("Checking the files"):
        return dict(
            zip(paths, gather(*(partial(_checksums_or_failure, path) for path in paths)), strict=True)
        )


def _trait_key(entry: Entry, sites_key: str | None, file_sums: object, panel_sums: Mapping[str, str]) -> str:
    """A fingerprint of all that a trait's arrays depend on. Only ``effects_for`` consults the panel."""
    alleles = entry.effects_for and [entry.effects_for, *panel_sums.values()]
    return fingerprint(sites_key, entry.options, entry.accept, alleles, file_sums)


def _checksums_or_failure(path: Path) -> dict[str, str] | str:
    """Of a GWAS and its metadata file, or why they cannot be opened."""
    try:
        if footer := footer_checksum(existing(path)):  # Hashing all of it would take longer than a look-up.
            return {str(path): footer}
        return checksums(with_notes(path))
    except (InputError, OSError) as error:
        return str(error)


def _digest(sites: pd.DataFrame) -> str:
    columns = id_keys(as_text(sites["snp"])), *(sites[name] for name in sites.columns if name != "snp")
    return hashlib.sha256(b"".join(np.asarray(column).tobytes() for column in columns)).hexdigest()

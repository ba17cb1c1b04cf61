"""One exposure and one outcome, from GWAS files to causal estimates."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

from mrjax.errors import InputError, keeping_warnings, warn
from mrjax.gwas.checks.audit import Accept, accepted_checks
from mrjax.gwas.formats.notes import with_notes
from mrjax.gwas.harmonise.scales import PerTrait
from mrjax.gwas.harmonise.trait import Source
from mrjax.gwas.options import READING_OPTIONS
from mrjax.gwas.reference.ld_scores import LdScores
from mrjax.methods import registry
from mrjax.methods.batch import review
from mrjax.methods.result import concerns
from mrjax.options import number, require_choice, require_pairs
from mrjax.runtime.files import StrPath
from mrjax.workflows.pair.analysis import Analysis
from mrjax.workflows.pair.checking import checked_effects_for
from mrjax.workflows.pair.direction import Studies, in_memory, one_direction
from mrjax.workflows.pair.fitting import rehearse
from mrjax.workflows.pair.plan import WINDOW_KB, Plan, chosen_methods, find_references
from mrjax.workflows.pair.reading import Reader

Reading = Mapping[str, Any] | None


def analyse(
    exposure: Source,
    outcome: Source,
    ld_scores: StrPath | LdScores | None = None,
    panel: StrPath | None = None,
    *,
    as_given: bool = False,
    both_directions: bool = False,
    methods: registry.Methods | None = None,
    options: Mapping[str, Mapping[str, Any]] | None = None,
    selection_gwas: Source | None = None,
    other_exposures: Sequence[Source] = (),
    window_kb: float = WINDOW_KB,
    proxies: bool | None = None,
    proxy_r2: float | None = None,
    palindromes: str = "infer",
    hapmap3: StrPath | None = None,
    names: tuple[str | None, str | None] = (None, None),
    n: PerTrait = (None, None),
    reading: tuple[Reading, Reading] = (None, None),
    prevalence: PerTrait = (None, None),
    case_share: PerTrait = (None, None),
    effects_for: tuple[str | None, str | None] = (None, None),
    accept: Accept = None,
    seed: int = 0,
) -> Analysis:
    """Read, check and harmonise two GWAS, choose instruments or take them as given, and fit each method.

    Parameters
    ----------
    exposure, outcome
        Summary statistics: paths, or what ``mr.read_gwas`` returns. MR-APSS and CAUSE need genome-wide ones.
    ld_scores, panel
        A folder of LD scores and the prefix of a PLINK panel. By default, those that ``mr.fetch`` stored.
        Only MR-APSS cannot do without LD scores. If none suit the panel's ancestry, they are computed from
        it, once, and kept in the user's cache.
    as_given
        Take the exposure's rows, at most 20,000, as the instruments. They are not filtered or clumped, and
        no references or sample sizes are needed. Without both sample sizes, β is in the files' units.
    both_directions
        Also estimate the outcome's effect on the exposure, as the result's ``reverse``. Each file is read
        once, and held whole.
    methods
        Names, ``"all"``, estimators, or your own (see ``mr.method``). By default MR-APSS, RAPS, IVW,
        Egger, debiased IVW, the median and the mode; with ``as_given``, IVW leads and MR-APSS is left out.
    options
        Each method's options by its name, such as ``{"raps": {"loss": "tukey"}}``. For every method,
        ``threshold`` and ``r2`` set how its instruments are clumped.
    selection_gwas
        A GWAS of the exposure in other people. It then chooses the instruments, which removes the winner's
        curse, for all methods but MR-APSS and CAUSE.
    other_exposures
        GWAS of further exposures. IVW, Egger, the median, the lasso and cML then give the direct effect,
        holding them fixed, as does ``raps_multivariable``, which is added. The others give the total effect.
    window_kb
        How far either side of an index variant clumping looks.
    proxies, proxy_r2
        With ``as_given``: whether an instrument that the outcome lacks is replaced by its best proxy, and
        the least r² of one (0.8). By default it is if a ``panel`` is given. True also takes the fetched one.
    palindromes
        What to do with A/T and C/G variants, as for ``mr.harmonise``. MR-APSS and CAUSE never use them.
    hapmap3
        A list of variants to keep, for every method, such as ``w_hm3.snplist``.
    names
        What to call the exposure and the outcome. By default, their files' names.
    n
        The exposure's and the outcome's sample size, for files that have none.
    reading
        The options of ``mr.read_gwas`` for each of the two files, such as ``(None, {"scale": "log_odds"})``.
    prevalence, case_share
        For each binary trait, the share of cases in the population and, unless the file says, in the study.
        They add β on the liability scale.
    effects_for
        For a study whose effects are not for its stated effect allele: ``"other"``, ``"minor"``, or
        ``"frequency"`` if they are for whichever allele has the frequency that the file gives.
    accept
        Checks whose failure should not refuse a study: ``"alleles"``, ``"ancestry"``, ``"signs"``,
        ``"sample_size"``, ``"truncation"`` or ``"selection"``. A refusal names the one that it needs.
    seed
        For the simulation from which MR-APSS learns the selection, and for the methods that resample.

    Returns
    -------
    Analysis
        Every method's result, with the background, the checks and the account of the variants.

    Raises
    ------
    InputError
        If a file, an option or a reference cannot be used, a study fails a check, or no method can run.

    Examples
    --------
    >>> analysis = mr.analyse("bmi.tsv.gz", "t2d.regenie.gz", methods=["apss", "ivw"])
    >>> analysis["apss"].ci
    >>> mr.analyse("published_hits.xlsx", "t2d.regenie.gz", as_given=True).lost  # doctest: +SKIP
    """
    chosen = chosen_methods(methods, as_given)
    chosen = registry.find_methods([*chosen.values(), *["raps_multivariable"] * bool(other_exposures)])
    plan = Plan.checked(
        chosen, options, window_kb, seed, palindromes, as_given, proxies, proxy_r2, panel, hapmap3
    )
    for name, fit in plan.fits.items():
        if fit.method.spec.exposures == "several" and not other_exposures:
            raise InputError(f"{name} needs other_exposures= (--other-exposure).")
    if both_directions and (as_given or selection_gwas is not None or other_exposures):
        raise InputError(
            "both_directions (--both-directions) chooses each trait's instruments from its own GWAS, so it "
            "cannot go with as_given, selection_gwas or other_exposures. Run each direction by itself."
        )
    if as_given and selection_gwas is not None:
        raise InputError(
            "Instruments as given are not chosen, so leave out selection_gwas (--selection-gwas)."
        )
    require_pairs(names=names, n=n, prevalence=prevalence, case_share=case_share)
    for name, pair in (("prevalence", prevalence), ("case_share", case_share)):
        for value in pair:
            if value is not None:
                number(f"{name}, as a fraction,", value, below=1)
    accepted, effects_for = accepted_checks(accept), checked_effects_for(effects_for)
    described = _reading_options(reading, names, n)
    reference, scores = find_references(plan, ld_scores, panel, hapmap3)
    rehearse(plan)
    reader = partial(Reader, accept=accepted, panel=reference)
    readers = [
        reader(source, own, effects_for=allele)
        for source, own, allele in zip((exposure, outcome), described, effects_for, strict=True)
    ]
    per_trait: dict[str, Any] = {"n": n, "reading": reading, "effects_for": effects_for}
    per_trait |= {"prevalence": prevalence, "case_share": case_share}
    files = {
        "exposure": _paths(exposure),
        "outcome": _paths(outcome),
        "selection_gwas": _paths(selection_gwas),
        "other_exposures": _paths(*other_exposures),
        "ld_scores": list(scores.files) if scores else [],
        "panel": reference.files() if reference else [],
    }
    if both_directions:
        readers = list(map(in_memory, readers))
    of_third = None if selection_gwas is None else reader(selection_gwas, needs_n=False)
    studies = Studies(readers[0], readers[1], of_third, list(map(reader, other_exposures)), per_trait, files)
    analysis = one_direction(plan, scores, studies)
    review(list(analysis.results.values()), cautions=False)
    if not both_directions:
        return analysis

    with keeping_warnings() as messages:
        reverse = one_direction(plan, scores, studies.reversed())
    # An outcome with no instruments of its own does not cost the first answer.
    said = [said for name, fit in reverse.results.items() for said in concerns(name, fit, cautions=False)]
    for message in [*messages, *said]:
        warn(f"In the reverse direction: {message}")
    return replace(analysis, reverse=reverse)


def _reading_options(
    reading: tuple[Reading, Reading], names: tuple[str | None, str | None], n: PerTrait
) -> list[dict[str, Any]]:
    """All that the user says of the exposure's file, and of the outcome's."""
    is_pair = isinstance(reading, tuple | list) and len(reading) == 2
    if not (is_pair and all(own is None or isinstance(own, Mapping) for own in reading)):
        raise InputError(f"reading takes a pair, such as (None, {{'scale': 'log_odds'}}); got {reading!r}.")
    described = []
    for own, name, size in zip(reading, names, n, strict=True):
        for option in own or ():
            require_choice("An option in reading", option, READING_OPTIONS)
        given = [*(own or {}).items(), ("name", name), ("n", size)]
        described.append({option: value for option, value in given if value is not None})
    return described


def _paths(*sources: Source | None) -> list[Path]:
    given = [Path(source) for source in sources if isinstance(source, str | PathLike)]
    return [file for path in given for file in with_notes(path)]

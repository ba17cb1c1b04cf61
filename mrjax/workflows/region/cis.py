"""One gene region, from two GWAS files to estimates and a verdict."""

from pathlib import Path
from typing import Any

from mrjax import progress
from mrjax.errors import InputError, keeping_warnings, warn
from mrjax.gwas.checks.audit import Accept, accepted_checks
from mrjax.gwas.formats.notes import with_notes
from mrjax.gwas.harmonise.scales import PerTrait
from mrjax.gwas.harmonise.studies import PALINDROMES
from mrjax.gwas.harmonise.trait import Source
from mrjax.gwas.read.reader import Gwas, read_listed
from mrjax.gwas.read.regions import Footprint, NoPositions, Region, RowFilter, read_matching, read_regions
from mrjax.gwas.reference.genes import Gene, find_gene
from mrjax.gwas.reference.panel import Panel, required_panel
from mrjax.options import number, require_choice, require_pairs
from mrjax.runtime.files import StrPath
from mrjax.status import HARMLESS
from mrjax.workflows.region.fitting import CisSettings, fit_region
from mrjax.workflows.region.preparing import prepare_region
from mrjax.workflows.region.result import CisAnalysis

GENE_WINDOW_KB = 100


def cis(
    exposure: Source,
    outcome: Source,
    panel: StrPath | None = None,
    *,
    region: str | None = None,
    gene: str | None = None,
    genes: StrPath | None = None,
    window_kb: float | None = None,
    threshold: float = 5e-8,
    r2: float = 0.3,
    p1: float = 1e-4,
    p2: float = 1e-4,
    p12: float | None = None,
    palindromes: str = "infer",
    names: tuple[str | None, str | None] = (None, None),
    n: PerTrait = (None, None),
    scale: tuple[str | None, str | None] = (None, None),
    prevalence: PerTrait = (None, None),
    case_share: PerTrait = (None, None),
    accept: Accept = None,
) -> CisAnalysis:
    """Estimate a protein's or gene's effect from the variants of its region, and check that they colocalise.

    Parameters
    ----------
    exposure, outcome
        Summary statistics of the region or the whole genome: paths, or what ``mr.read_gwas`` returns.
    panel
        The prefix of a PLINK panel of the studies' ancestry. By default, the one that ``mr.fetch`` stored.
    region
        ``CHR:START-END`` on the exposure's genome build, with at most 20,000 shared variants.
    gene, genes
        In place of ``region``: a gene's symbol or ID, and a BED, GTF or GFF3 file that has it.
    window_kb
        How far the region is widened on either side. By default, 100 for a gene and 0 for a region.
    threshold, r2
        The exposure has a signal if a variant has p ≤ ``threshold``. IVW takes such variants, pruned to
        ``r2``.
    p1, p2, p12
        The priors of colocalisation, as for ``mr.coloc``.
    palindromes
        As for ``mr.harmonise``.
    names
        What to call the exposure and the outcome. In a file of several traits, a name also chooses one, and
        the exposure's is by default ``gene``.
    n, prevalence, case_share
        As for ``mr.analyse``. If either study has no sample size, β is in the files' units.
    scale
        The unit of each study's effects, as for ``mr.read_gwas``, if the file does not say. ``"log_odds"``
        gives odds ratios, and colocalisation's prior for a binary trait.
    accept
        Checks whose failure should not refuse the studies: those of ``mr.harmonise``, and ``"build"``, which
        matches variants by rsID between genome builds.

    Returns
    -------
    CisAnalysis
        IVW with LD, the Wald ratio and PC-GMM; colocalisation and credible sets; and the verdict. A
        significant estimate has the status ``ok`` only if a signal colocalises and no other contradicts it.

    Raises
    ------
    InputError
        If a file or an option cannot be used, the region is empty or too large, or the studies and the panel
        are on different genome builds.

    References
    ----------
    Zuber et al. (2022). Combining evidence from Mendelian randomization and colocalization: review and
    comparison of approaches. American Journal of Human Genetics 109, 767-782.

    Examples
    --------
    >>> found = mr.cis("pcsk9.tsv.gz", "chd.tsv.gz", "ref/EUR", region="1:55405221-55630525")
    >>> found.verdict, found.coloc.h4
    """
    settings, accepted = CisSettings.checked(threshold, r2, p1, p2, p12), accepted_checks(accept)
    require_choice("palindromes", palindromes, PALINDROMES)
    pairs = {"names": names, "n": n, "scale": scale, "prevalence": prevalence, "case_share": case_share}
    require_pairs(**pairs)
    reference, (place, build) = required_panel(panel), _place(region, gene, genes, window_kb)
    with keeping_warnings() as warnings:
        first = read_exposure(exposure, [place], reference, name=names[0] or gene, n=n[0], scale=scale[0])
        if build and first.build and build != first.build:
            raise InputError(
                f"{genes} is on {build}, but {first.name} is on {first.build}. Give a file of genes on "
                f"{first.build}, or the region itself."
            )
        second = read_matching(outcome, Footprint.of(first.variants), name=names[1], n=n[1], scale=scale[1])
        with progress.task("Fitting the region"):
            prepared = prepare_region(first, second, reference, accepted, palindromes, prevalence, case_share)
            fit = fit_region(prepared.data, settings)
    options = {"gene": gene, "threshold": threshold, "r2": r2, **settings.priors._asdict()}
    options |= {"palindromes": palindromes, "accept": accepted}
    inputs = {
        "exposure": _files(exposure),
        "outcome": _files(outcome),
        "genes": [Path(genes)] if genes else [],
    }
    traits, layouts = (first.name, second.name), (first.describe(), second.describe())
    inputs["panel"] = reference.files()
    analysis = CisAnalysis(fit, prepared, place, traits, layouts, warnings, options | pairs, inputs)
    for message in warnings:
        warn(message)
    if analysis.status not in HARMLESS:
        warn(f"{analysis.status}. {analysis.verdict}")
    return analysis


def read_exposure(source: Source, regions: list[Region], panel: Panel, **options: Any) -> Gwas:
    """A study's variants in some regions. One without positions takes the panel's."""
    try:
        return read_regions(source, regions, **options)
    except NoPositions:
        if (listed := panel.variants_at(RowFilter(regions).contains)).empty:
            raise
        return read_listed(source, listed, **options).gwas


def _place(region: str | None, gene: str | None, genes: StrPath | None, window_kb: float | None) -> Gene:
    if gene is not None and region is None and genes is None:
        raise InputError(
            f"mrjax has no list of genes. To find {gene}, give a BED, GTF or GFF3 file as genes= (--genes), "
            "or give its place as region= (--region CHR:START-END)."
        )
    if (region is None) == (gene is None) or (gene is None) != (genes is None):
        raise InputError(
            "Give either region= (--region CHR:START-END), or gene= and genes= (--gene NAME --genes FILE)."
        )
    window = GENE_WINDOW_KB * (gene is not None) if window_kb is None else window_kb
    base_pairs = round(1000 * number("window_kb", window, 0, 1e6)) if window else 0
    found = find_gene(str(gene), genes) if genes is not None else Gene(Region.parse(region), None)
    return found._replace(region=found.region.widened(base_pairs))


def _files(source: Source) -> list[Path]:
    return [] if isinstance(source, Gwas) else list(with_notes(Path(source)))

"""One trait's summary statistics, with what is known about how they were made."""

from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from mrjax.errors import InputError
from mrjax.gwas.ledger import Ledger
from mrjax.gwas.options import remedy
from mrjax.options import require_choice

NUMBERS = ("eaf", "beta", "se", "z", "mlog10p", "n", "maf", "info")
COLUMNS = ("snp", "chrom", "pos", "effect_allele", "other_allele", *NUMBERS)

_LONGEST_USUAL_LIST = 2000


@dataclass(frozen=True, repr=False, eq=False)
class Gwas:
    """The variants of one GWAS, as ``read_gwas`` returns them.

    Attributes
    ----------
    variants
        Columns snp, chrom, pos, effect_allele, other_allele, eaf, beta, se, z, mlog10p, n, maf and info.
        What the file does not give is missing; an unknown chrom or pos is 0, and X is 23.
    layout, effect_column
        The layout that was recognised, and the column that was taken as the effect allele.
    ledger
        The rows read, and those dropped by reason.
    scale
        The unit of beta: ``"sd"``, ``"log_odds"``, ``"linear_binary"``, ``"raw"`` or ``"unknown"``.
    n_kind
        Whether n is the ``"total"`` or the ``"effective"`` sample size, 4 / (1/cases + 1/controls).
    case_share
        Cases as a share of cases and controls, if the counts are known.
    build
        The genome build of pos, if it is known.
    path, name
        The file that was read, and what results call the trait.
    remarks
        Choices that the reader made, such as which of two kinds of n it took. ``describe`` lists them.
    all_positive
        Whether the user confirmed that the effects are all of one sign by design.
    unusable
        The ID and the fault of the first rows that were dropped for their values.

    Examples
    --------
    >>> gwas = mr.read_gwas("bmi.glm.linear")
    >>> gwas.describe()
    'bmi.glm.linear: 12 variants kept of 24 rows; layout PLINK 2; effect allele from A1; scale unknown; ...'
    """

    variants: pd.DataFrame
    layout: str = "unlisted"
    ledger: Ledger = field(default_factory=Ledger)
    path: Path | None = None
    name: str = "GWAS"
    scale: str = "unknown"
    n_kind: str | None = None
    case_share: float | None = None
    build: str | None = None
    effect_column: str = "effect_allele"
    remarks: tuple[str, ...] = ()
    all_positive: bool = False
    unusable: tuple[tuple[str, str], ...] = ()

    def describe(self) -> str:
        """One line that says how the file was understood."""
        kept, read = len(self.variants), self._rows_read()
        facts = [
            f"{kept:,} variant{'s' * (kept != 1)}" + f" kept of {read:,} rows" * (read > kept),
            "no known layout" if self.layout == Gwas.layout else f"layout {self.layout}",
            f"effect allele from {self.effect_column}",
            f"scale {self.scale}",
            f"n is {self.n_kind}" if self.n_kind else "no n",
        ]
        if self.case_share is not None:
            facts.append(f"{self.case_share:.1%} cases")
        return f"{self.name}: " + "; ".join([*facts, *filter(None, [self.build]), *self.remarks])

    def require(self, column: str, step: str) -> None:
        """Refuse ``step`` if no variant has ``"n"``, or ``"other_allele"``, and say how to add it."""
        require_choice("column", column, ("n", "other_allele"))
        if self.variants[column].notna().any():
            return
        if column == "n":
            what, how = "the sample size", "If it is 100000, " + remedy(self.path, "n", 100000)
            how += ". mrjax run and mrjax ldsc also take --exposure-n and --outcome-n"
            if self._rows_read() < _LONGEST_USUAL_LIST:
                how += ". A list of instruments with effects needs no n with as_given=True (--as-given)"
        else:
            what, how = (
                "both alleles",
                "To take them from PLINK's list, " + remedy(self.path, "bim", "FILE.bim"),
            )
        raise InputError(f"{step} needs {what}, which {self.path or self.name} does not give. {how}.")

    def _rows_read(self) -> int:
        return self.ledger.steps[0].read if self.ledger.steps else len(self.variants)

    def __repr__(self) -> str:
        return f"<Gwas {self.describe()}>"

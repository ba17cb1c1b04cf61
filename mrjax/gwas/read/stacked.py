"""A file of many genes or proteins that was read in one pass, taken apart into a study for each."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from mrjax.errors import InputError
from mrjax.gwas.io.cells import Rows
from mrjax.gwas.read.regions import Region, VariantIndex, some_rows
from mrjax.gwas.read.traits import LABELS, is_label_of
from mrjax.gwas.study import Gwas


class Stack:
    """A study that was read with ``every_trait``, and so has the file's columns of traits or genes."""

    def __init__(self, gwas: Gwas) -> None:
        self._labels = {name: pd.Categorical(gwas.variants[name]) for name in LABELS if name in gwas.variants}
        self._gwas = replace(gwas, variants=gwas.variants.drop(columns=list(self._labels)))
        self._index: VariantIndex | None = None

    def split(self) -> Iterator[Gwas]:
        """Every trait, in the file's order, with all of its rows."""
        if not self._labels:
            raise InputError(
                f"{self._gwas.path} has no column of traits or genes, so its region must be CHR:START-END."
            )
        labels = pd.Series(next(iter(self._labels.values())))
        groups = labels.groupby(labels, observed=True).indices
        for name in sorted(groups, key=lambda name: groups[name][0]):
            yield self._part(str(name), groups[name])

    def trait(self, name: str, region: Region) -> Gwas:
        """One trait's rows in a region. If the file has only one trait, it serves under any name."""
        self._index = self._index or VariantIndex(self._gwas.variants)
        rows = self._index.within(region)
        if len(rows) and self._is_stacked(rows):
            chosen = np.zeros(len(rows), bool)
            for labels in self._labels.values():
                codes = labels.codes[rows]
                present = np.unique(codes[codes >= 0])
                chosen |= np.isin(
                    codes, [code for code in present if is_label_of(name, labels.categories[code])]
                )
            rows = rows[chosen]
        if not len(rows):
            raise InputError(f"{self._gwas.path} has no variant of {name} in {region}.")
        return self._part(name, rows)

    def _is_stacked(self, rows: Rows) -> bool:
        """A column of genes may only annotate the variants, and then lists each variant once."""
        if "trait" in self._labels:
            return len(self._labels["trait"].categories) > 1
        variants = self._gwas.variants[["snp", "effect_allele", "other_allele"]].take(rows)
        return bool(self._labels) and variants.duplicated().mean() > 0.01

    def _part(self, name: str, rows: Rows) -> Gwas:
        return some_rows(replace(self._gwas, name=name), rows, "another trait or region")

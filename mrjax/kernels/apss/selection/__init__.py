"""The models of how instruments were selected, which the published and the robust likelihood share."""

from mrjax.kernels.apss.selection.models import Learned, Selection, chance_terms, shortfall_terms

__all__ = ["Learned", "Selection", "chance_terms", "shortfall_terms"]

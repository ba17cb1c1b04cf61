"""Methods and lists as they read in the report's sentences."""

from mrjax.methods.result import Result


def method_name(result: Result) -> str:
    """A result's label inside a sentence, where only acronyms and people's names keep their capital."""
    label = result.label.replace(",", "")
    return label[0].lower() + label[1:] if label[1:2].islower() and not label.startswith("Wald") else label


def listed(items: list[str]) -> str:
    """Items as in a sentence: a, b and c."""
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


class Citations:
    """Numbers the papers that a text cites. ``references`` lists them in that order."""

    def __init__(self) -> None:
        self.references: list[str] = []

    def cite(self, *citations: str | None) -> str:
        """The papers' numbers in brackets, to follow a word. None stands for a method with no paper."""
        papers = [paper for paper in citations if paper]
        self.references += [paper for paper in papers if paper not in self.references]
        numbers = ", ".join(str(self.references.index(paper) + 1) for paper in papers)
        return f" [{numbers}]" if papers else ""

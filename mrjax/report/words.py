"""Methods and lists as they read in the report's sentences."""

from mrjax.methods.result import Result


def method_name(result: Result) -> str:
    """A result's label inside a sentence, where only acronyms and people's names keep their capital."""
    label = result.label.replace(",", "")
    return label[0].lower() + label[1:] if label[1:2].islower() and not label.startswith("Wald") else label


def listed(items: list[str]) -> str:
    """Items as in a sentence: a, b and c."""
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))

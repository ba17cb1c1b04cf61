"""Methods and lists as they read in the report's sentences."""

from mrjax.methods.registry import method_label


def method_name(method: str) -> str:
    """``method_label`` inside a sentence, where only acronyms keep their capital."""
    label = method_label(method)
    if method == "apss_threshold":
        return label.replace(",", "")
    return label[0].lower() + label[1:] if label[1].islower() and method != "wald_ratio" else label


def listed(items: list[str]) -> str:
    """Items as in a sentence: a, b and c."""
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))

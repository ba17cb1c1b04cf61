"""``mrjax methods``."""

from mrjax.cli.terminal import print_table
from mrjax.methods.registry import DEFAULT_METHODS, built_in_methods


def methods() -> None:
    """List the methods, with how their instruments are chosen and the options that --set takes."""
    import pandas as pd

    rows = [
        (
            name,
            spec.label,
            "yes" if name in DEFAULT_METHODS else "no",
            *spec.rule[:2],
            ", ".join(spec.options),
        )
        for name, spec in ((name, method.spec) for name, method in built_in_methods().items())
    ]
    print_table(pd.DataFrame(rows, columns=["method", "label", "default", "threshold", "r2", "options"]))

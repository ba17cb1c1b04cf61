"""The ``mrjax`` command. Commands import the library when they run, so that ``--help`` is instant."""

import importlib
import pkgutil
import sys
from typing import Annotated

import typer

from mrjax import __version__
from mrjax.cli import commands
from mrjax.cli.terminal import reporting
from mrjax.errors import InputError

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
for _module in pkgutil.iter_modules(commands.__path__):
    app.command()(getattr(importlib.import_module(f"{commands.__name__}.{_module.name}"), _module.name))


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"mrjax {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version and exit.")
    ] = False,
) -> None:
    """Causal inference from GWAS summary statistics."""


def main(arguments: list[str] | None = None) -> None:
    """Run one command. Bad input exits with code 2 and one message."""
    try:
        with reporting():
            app(arguments, prog_name="mrjax")
    except (InputError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)

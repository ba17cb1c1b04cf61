"""The ``mrjax`` command. Commands import the library when they run, so that ``--help`` is instant."""

import atexit
import gc
import importlib
import io
import os
import sys
from typing import Annotated

import platformdirs
import typer

from mrjax import __version__
from mrjax.cli.terminal import reporting
from mrjax.errors import InputError

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for _name in (
    "run",
    "demo",
    "screen",
    "cis",
    "fit",
    "fetch",
    "format",
    "ldsc",
    "ld_scores",
    "clump",
    "cluster",
    "cate",
    "simulate",
    "methods",
):
    _command = getattr(importlib.import_module(f"mrjax.cli.commands.{_name}"), _name)
    # A summary that is not given is cut to one line.
    app.command(short_help=(_command.__doc__ or "").partition("\n\n")[0])(_command)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"mrjax {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    context: typer.Context,
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version and exit.")
    ] = False,
) -> None:
    """Causal inference from GWAS summary statistics."""
    from mrjax.runtime.programs import open_cache

    # These go through the environment so that worker processes have them too.
    folder = platformdirs.user_cache_path("mrjax") / "compiled"
    if chosen := os.environ.setdefault("MRJAX_COMPILED", str(folder)):
        open_cache(chosen)  # It notes which source is about to be imported.
    # A Python traceback for each operation makes a program slower to compile and to load.
    os.environ.setdefault("JAX_TRACEBACK_IN_LOCATIONS_LIMIT", "0")
    # OpenBLAS's idle threads spin on the cores that reading and XLA need. Only CATE has large matrices.
    if context.invoked_subcommand != "cate":
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


def main(arguments: list[str] | None = None) -> None:
    """Run one command. Bad input exits with code 2 and one message."""
    # Importing and tracing make many lasting objects, which the collector would search again and again.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    # A trait's name that the terminal cannot show must not cost the results.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with reporting():
            app(arguments, prog_name="mrjax")
    except (InputError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)

"""The ``mrjax`` command. Commands import the library when they run, so that ``--help`` is instant."""

import atexit
import gc
import importlib
import os
import sys
from typing import Annotated

import platformdirs
import typer

from mrjax import __version__
from mrjax.cli.terminal import reporting
from mrjax.errors import InputError

app = typer.Typer(
    no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None
)
for _name in ("run", "demo", "screen", "fit", "fetch", "format", "ldsc", "clump", "cluster", "cate"):
    app.command()(getattr(importlib.import_module(f"mrjax.cli.commands.{_name}"), _name))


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


def _cache_compiled_programs() -> None:
    """Keep JAX's compiled programs between runs. They are code, so no one else may write their folder."""
    folder = platformdirs.user_cache_path("mrjax") / "compiled"
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        details = folder.stat()
    except OSError:
        return
    if os.name == "posix" and (details.st_uid != os.getuid() or details.st_mode & 0o022):
        return
    os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(folder))
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")


def main(arguments: list[str] | None = None) -> None:
    """Run one command. Bad input exits with code 2 and one message."""
    _cache_compiled_programs()
    # Importing and tracing make many lasting objects, which the collector would search again and again.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    try:
        with reporting():
            app(arguments, prog_name="mrjax")
    except (InputError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)

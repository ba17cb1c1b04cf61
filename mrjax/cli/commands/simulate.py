"""``mrjax simulate``."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from mrjax.cli import options
from mrjax.cli.terminal import note
from mrjax.errors import InputError
from mrjax.methods.registry import find_method, find_methods, name_among

_SCENARIOS = [
    {"name": "no confounding"},
    {"name": "genetic correlation", "r_g": 0.2},
    {"name": "sample structure", "c12": 0.15},
    {"name": "both, and an effect", "r_g": 0.1, "c12": 0.1, "beta": 0.25},
]


def simulate(
    scenarios: Annotated[
        Path | None,
        Argument(
            help="A table with a row per scenario, and columns such as name, model, beta, r_g and c12.",
            show_default="four scenarios of MR-APSS's model",
        ),
    ] = None,
    scenario: Annotated[
        list[str] | None,
        Option(
            metavar="NAME=VALUE,...", help="A scenario without a table, such as beta=0.2,r_g=0.3. Repeatable."
        ),
    ] = None,
    methods: Annotated[
        str | None,
        Option(
            help="Comma-separated, or all. LABEL=METHOD adds a variant, which --set knows by its label.",
            show_default="apss, raps, ivw, egger and divw",
        ),
    ] = None,
    settings: options.Settings = None,
    replicates: Annotated[int, Option(help="Per scenario.")] = 200,
    seed: Annotated[int, Option(help="Seeds the simulated data.")] = 0,
    alpha: Annotated[float, Option(help="The level of the tests.")] = 0.05,
    details: Annotated[
        str | None, Option(help="Methods' details to report too, comma-separated, such as q_pvalue; or all.")
    ] = None,
    out: Annotated[
        Path | None, Option(help="A folder for the results. A stopped study resumes from it.")
    ] = None,
    workers: options.Workers = None,
    scheduler: options.Scheduler = None,
    as_json: options.AsJson = False,
) -> None:
    """Measure methods' error rates, bias and coverage by simulation.

    A scenario's model is polygenic (the default), shared_factor, sparse, selected, weak or pleiotropic.
    """
    from mrjax.gwas.io.text import read_table
    from mrjax.runtime.files import to_json
    from mrjax.runtime.outputs import writing
    from mrjax.workflows.study.designs import variants
    from mrjax.workflows.study.result import FILES
    from mrjax.workflows.study.run import study
    from mrjax.workflows.study.scenarios import named_scenarios

    if scenarios and scenario:
        raise InputError("Give a table of scenarios or --scenario, not both.")
    given = read_table(scenarios) if scenarios else list(map(_typed, scenario)) if scenario else _SCENARIOS
    chosen = variants(None, named_scenarios(given).values()) if methods is None else _labelled(methods)
    for label, own in options.parse_settings(settings).items():
        chosen[name_among(label, chosen)] |= own
    with (
        writing(out, "study", [*FILES, "study.png"], [scenarios]),
        options.executor(workers, scheduler) as executor,
    ):
        found = study(
            given,
            chosen,
            replicates=replicates,
            seed=seed,
            alpha=alpha,
            details=details == "all" or [name.strip() for name in (details or "").split(",") if name],
            executor=executor,
            out=out,
        )
        if out:
            from mrjax.report.figure import save

            save(found.plot(), out / "study.png")
    print(to_json(found.to_frame().to_dict("records")) if as_json else found)
    if out:
        note(f"Wrote {out}")


def _typed(scenario: str) -> dict[str, str]:
    pairs = [item.partition("=") for item in scenario.split(",")]
    values = {name.strip(): value.strip() for name, _, value in pairs if value.strip()}
    if len(values) < len(pairs):
        raise InputError(
            f"--scenario takes each NAME=VALUE once, such as beta=0.2,r_g=0.3; got {scenario!r}."
        )
    return values


def _labelled(methods: str) -> dict[str, dict[str, Any]]:
    chosen: dict[str, dict[str, Any]] = {}
    for item in methods.split(","):
        label, equals, name = (part.strip() for part in item.partition("="))
        pairs = {label: find_method(name)} if equals else find_methods(label)
        for label, method in pairs.items():
            if not label or "." in label or chosen.setdefault(label, {"method": method})["method"] != method:
                raise InputError(f"Each label in --methods must be its own, and have no dot; got {item!r}.")
    return chosen

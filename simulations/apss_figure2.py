"""Figure 2 of the MR-APSS paper (Hu et al. 2022): ten methods under two nulls, two ablations, and power."""

from pathlib import Path

import typer

import mrjax as mr
from mrjax.plotting.style import panels
from mrjax.report.figure import save
from mrjax.workflows.study.figures import styles, wilson

NULLS = [{"name": "No effect, r_g = 0.2", "r_g": 0.2}, {"name": "No effect, c₁₂ = 0.15", "c12": 0.15}]
# The paper has no such scenario. It shows how much of a method's excess is not due to confounding.
CONTROL = {"name": "No effect, no confounding"}
EFFECTS = [0.05, 0.15, 0.25, 0.35, 0.45]
APSS = {"method": "apss", "threshold": 5e-4}
OTHERS = {
    "IVW": "ivw", "dIVW": "divw", "RAPS": "raps", "MRMix": "mrmix", "cML-MA": "cml", "Egger": "egger",
    "Weighted median": "median", "Weighted mode": "mode",
}  # fmt: skip
METHODS = {
    "MR-APSS": APSS,
    "MR-APSS (Ω = 0)": APSS | {"without": "omega"},
    "MR-APSS (C = I)": APSS | {"without": "c"},
} | {label: {"method": name, "threshold": 5e-6} for label, name in OTHERS.items()}


def draw(null, power, path):
    *left, right = panels(1, 3, size=(10, 3.3))
    for name, ax in zip(null.scenarios, left, strict=False):
        legend = null.plot_qq(name, ax).get_legend()
        ax.set_ylim(0, 8)
        legend.remove()
    looks = styles(null.summary["method"].unique())
    for label, rows in power.summary.groupby("method"):
        right.errorbar(
            rows["true_beta"],
            rows["power"],
            wilson(rows["power"], rows["replicates"]),
            ms=4,
            lw=1,
            **looks[label],
        )
    right.set(xlabel="Causal effect", ylabel="Power", title="r_g = c₁₂ = 0.1")
    right.figure.legend(legend.legend_handles, looks, loc="outside right", frameon=False, fontsize=8)
    save(right, path)


def main(quick: bool = False, out: Path | None = None):
    def run(name, scenarios, methods, slowest):
        methods = methods | {"CAUSE": {"method": "cause", "replicates": 1 if quick else slowest}}
        found = mr.study(scenarios, methods, replicates=8 if quick else 1000, out=out and out / name)
        print(found, end="\n\n", flush=True)
        return found

    null = run("null", NULLS if quick else [*NULLS, CONTROL], METHODS, 200)
    calibrated = {label: METHODS[label] for label in ("MR-APSS", "Egger", "Weighted mode")}
    power = run("power", {"beta": [0.25] if quick else EFFECTS, "r_g": 0.1, "c12": 0.1}, calibrated, 100)
    if out:
        draw(null, power, out / "figure2.png")
    return null, power


if __name__ == "__main__":
    typer.run(main)

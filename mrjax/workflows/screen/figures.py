"""The figures of a screen. Each takes one method's rows of the results, and stays readable at any size."""

import matplotlib as mpl
import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from mrjax.errors import InputError
from mrjax.normal import Z95, p_of_z
from mrjax.plotting.intervals import draw_forest
from mrjax.plotting.marks import draw_dots
from mrjax.plotting.qq import null_band, points
from mrjax.plotting.style import BLUE, GREY, RED, panels, short
from mrjax.plotting.units import as_shown
from mrjax.status import HARMLESS

_TITLES = {"r_g": "Genetic correlation", "c12": "Cross-trait intercept"}
_UNITS = {"beta": "β, in outcome SDs per exposure SD", "r_g": "$r_g$", "c12": "$c_{12}$"}
# What the key says, the marker, and its face and edge.
_BONFERRONI = "● Bonferroni p < 0.05", "o", "black", "white"
_FDR = "○ FDR < 0.05", "o", "white", "black"
_CARE = "× needs care", "X", "black", "white"
_LEVEL, _CELL_INCHES = 0.05, 0.22
# A larger screen shows the traits or the pairs with the smallest p-values.
_MAX_TRAITS, _MAX_PAIRS, _MAX_NAMED = 50, 40, 8
_LINEAR_UP_TO = 10
_ROLES = ["exposure", "outcome"]


def is_one_against_many(rows: pd.DataFrame) -> bool:
    """Whether there is one exposure or one outcome, so that a heat map would be a single line."""
    return bool((rows[_ROLES].nunique() == 1).any())


def overview(rows: pd.DataFrame, column: str, label: str, order: list[str], ax: Axes | None = None) -> Axes:
    """A heat map of ``column`` or, for one trait against many, a forest plot.

    ``label`` names the method, and ``order`` is that of the traits.
    """
    if column != "beta" and rows[column].isna().all():
        raise InputError(f"This screen has no {column}, which needs genome-wide files and LD scores.")
    ax = ax or panels(size=overview_size(rows))
    if is_one_against_many(rows):
        return forest(rows, label, ax, column)
    return _heat_map(_as_estimates(rows, column), column, label, order, ax)


def overview_size(rows: pd.DataFrame) -> tuple[float, float]:
    """The width and the height, in inches, that ``overview`` needs."""
    if is_one_against_many(rows):
        return forest_size(rows)
    height, width = np.clip(_CELL_INCHES * rows[_ROLES].nunique().to_numpy(), 2.4, _CELL_INCHES * _MAX_TRAITS)
    left, below = (0.07 * max(len(short(name)) for name in rows[role].unique()) for role in _ROLES)
    return max(width, 4.2) + left + 1.8, height + below + 1.3


def forest_size(rows: pd.DataFrame) -> tuple[float, float]:
    """The width and the height, in inches, that ``forest`` needs."""
    count = min(len(rows), _MAX_PAIRS)
    return 7.5 if is_one_against_many(rows) else 8.5, 1.4 + max(0.19 * count, 0.3 * min(count, 15))


def forest(rows: pd.DataFrame, label: str, ax: Axes | None = None, column: str = "beta") -> Axes:
    """The pairs with the smallest p-values, in order of their estimates. Discoveries are red."""
    ax, names = ax or panels(size=forest_size(rows)), _pair_names(rows)
    table = _as_estimates(rows, column).assign(name=names).sort_values("pvalue", kind="stable")
    shown, units = as_shown(table.head(_MAX_PAIRS))
    shown = shown.sort_values("beta", ascending=False)
    draw_forest(shown, shown["name"], ax, units, red=_discovered(shown))
    title = _TITLES.get(column, label) + _subject(rows)
    if len(shown) < len(rows):
        title += f"\nThe {len(shown)} of {len(rows):,} with the smallest p-values"
    ax.set_title(title, fontsize="medium", parse_math=False)
    if column != "beta":
        ax.set_xlabel(f"{_UNITS[column]} (95% interval)")
    return ax


def volcano(rows: pd.DataFrame, label: str, ax: Axes | None = None) -> Axes:
    """Every pair's p-value against its estimate, naming the strongest discoveries."""
    ax = ax or panels(size=(7.5, 4.6))
    table, units = as_shown(rows.assign(name=_pair_names(rows)))
    table = table[np.isfinite(table["beta"]) & table["pvalue"].notna()].sort_values("pvalue", kind="stable")
    beta, height = (
        table["beta"].to_numpy(float),
        -np.log10(np.maximum(table["pvalue"].to_numpy(float), 1e-300)),
    )
    found, sound = _discovered(table), table["status"].isin(HARMLESS).to_numpy()
    # A few noisy estimates must not set the scale, so they stand at its ends.
    reach = 1.05 * np.clip(np.abs(beta).max(initial=0), 0.05, 2 * _limit(beta, found))
    x = units.position(np.clip(beta, -reach, reach))
    beyond = np.abs(beta) > reach
    groups = {
        "FDR < 0.05": (found, RED),
        "Not significant": (sound & ~found, BLUE),
        "Needs care": (~sound, GREY),
    }
    for name, (marked, colour) in groups.items():
        if marked.any():
            draw_dots(ax, x[marked & ~beyond], height[marked & ~beyond], colour, 4.5, name, alpha=0.8)
            for side, marker in ((beta < 0, "<"), (beta > 0, ">")):
                ax.plot(
                    *(values[marked & beyond & side] for values in (x, height)), marker, color=colour, ms=4
                )
    bonferroni = -np.log10(_LEVEL / _tests(table))
    ax.axhline(bonferroni, color=GREY, linestyle="--", linewidth=0.8, label="Bonferroni")
    ax.axvline(units(0), color=GREY, linewidth=0.8, zorder=0)
    top = 1.06 * height.max(initial=bonferroni)
    ax.set(xlim=units.position([-1.05 * reach, 1.05 * reach]), ylim=(0, top))
    ax.set(xlabel=units.name, ylabel="−log₁₀ p")
    units.format_axis(ax)
    if top > 3 * _LINEAR_UP_TO:  # One tiny p-value must not flatten the rest.
        ax.set_yscale("symlog", linthresh=_LINEAR_UP_TO, linscale=1.5)
        ticks = [tick for tick in (0, 5, 10, 30, 100, 300) if tick <= top]
        ax.set_yticks(ticks, list(map(str, ticks)))
        ax.set_ylim(0, 1.2 * top)
    # Points often lie too close to be named in place, so they get numbers and the names form a list.
    for rank, row in enumerate(np.flatnonzero(found)[:_MAX_NAMED], 1):
        ax.annotate(str(rank), (x[row], height[row]), (3, 2), textcoords="offset points", size="x-small")
        name, place = f"{rank}  {table['name'].iloc[row]}", 1.03 - 0.06 * rank
        ax.text(1.03, place, name, transform=ax.transAxes, va="center", size="small", parse_math=False)
    ax.legend(frameon=False, loc="lower left", bbox_to_anchor=(1, 0), fontsize="small")
    ax.set_title(label + _subject(rows), fontsize="medium", parse_math=False)
    return ax


def negative_controls(rows: pd.DataFrame, label: str, ax: Axes | None = None) -> Axes:
    """A Q-Q plot of one method's tests of effects on negative controls, with a pointwise 95% band."""
    if not rows["negative_control"].any():
        raise InputError("No outcome is a negative control. Mark some in the manifest's negative_control.")
    ax = ax or panels(size=(4.2, 4.0))
    pvalues = rows.loc[rows["negative_control"], "pvalue"].dropna().to_numpy(float)
    null_band(ax, len(pvalues))
    points(ax, pvalues, marker="o", color=BLUE, markersize=4)
    summary = f"{np.sum(pvalues < _LEVEL)} of {len(pvalues)} with p < 0.05"
    ax.set_title(f"{label}\n{summary}", fontsize="medium", parse_math=False)
    ax.set(xlim=0, ylim=0)
    return ax


def _heat_map(rows: pd.DataFrame, column: str, label: str, order: list[str], ax: Axes) -> Axes:
    """Exposures by outcomes, with the significant cells marked, and those whose status needs care."""
    rows, units = as_shown(rows)
    names, title = [], _TITLES.get(column, f"Causal effects by {label}")
    for role in _ROLES:
        least = rows.groupby(role)["pvalue"].min().sort_values(kind="stable")
        kept = set(least.index[:_MAX_TRAITS])
        names.append([name for name in order if name in kept])
        if len(kept) < len(least):
            title += f"\nThe {len(kept)} of {len(least):,} {role}s with the smallest p-values"
    grid = rows.set_index(_ROLES).reindex(pd.MultiIndex.from_product(names))

    def cells(values: pd.Series) -> np.ndarray:
        return values.to_numpy().reshape(len(names[0]), -1)

    values, sound = cells(grid["beta"].astype(float)), cells(grid["status"].isin(HARMLESS))
    strict, loose = (sound & cells(grid[name] < _LEVEL) for name in ("pvalue_bonferroni", "pvalue_fdr"))
    marks = {_BONFERRONI: strict, _FDR: loose & ~strict, _CARE: ~sound & np.isfinite(values)}
    limit = _limit(np.where(sound, values, np.nan), strict)
    colours = mpl.colormaps["RdBu_r"].with_extremes(bad="0.8")
    image = ax.imshow(values, cmap=colours, vmin=-limit, vmax=limit, aspect="auto", interpolation="nearest")
    beyond = "both" if (np.abs(values) > limit).any() else "neither"
    in_sds = column != "beta" or not rows["beta_units"].eq("file").any()
    bar = ax.figure.colorbar(image, ax=ax, label=_UNITS[column] if in_sds else "β", extend=beyond, aspect=30)
    units.relabel_axis(bar.ax.yaxis)
    for (_, marker, face, edge), marked in marks.items():
        ax.plot(*np.nonzero(marked.T), marker, mfc=face, mec=edge, ms=6, mew=0.8)
    ax.set_title(f"{title}\n", fontsize="large", parse_math=False)
    key = "\N{EM SPACE}".join(
        [*(mark[0] for mark, marked in marks.items() if marked.any()), "grey: no estimate"]
    )
    ax.text(0.5, 1, key + "\n", transform=ax.transAxes, ha="center", va="center", size="small")
    ax.tick_params(length=0, labelsize="small")
    for axis, role, shown, rotation in zip((ax.yaxis, ax.xaxis), _ROLES, names, (0, 90), strict=True):
        axis.set_ticks(range(len(shown)), list(map(short, shown)), rotation=rotation, parse_math=False)
        axis.set_label_text(role.capitalize())
    ax.spines[:].set_visible(False)
    return ax


def _as_estimates(rows: pd.DataFrame, column: str) -> pd.DataFrame:
    """The rows, with ``column`` and its test in the place of the causal effect and its own."""
    if column == "beta":
        return rows
    value, se = rows[column], rows[f"{column}_se"]
    # Both orders of a pair are one test.
    tests = len(set(map(frozenset, rows.loc[value.notna(), _ROLES].to_numpy())))
    pvalue = p_of_z(value / se)
    test = {"pvalue": pvalue, "pvalue_bonferroni": pvalue * tests, "pvalue_fdr": pvalue * tests}
    return rows[_ROLES].assign(
        beta=value, ci_low=value - Z95 * se, ci_high=value + Z95 * se, status="ok", **test
    )


def _discovered(rows: pd.DataFrame) -> np.ndarray:
    return (rows["status"].isin(HARMLESS) & (rows["pvalue_fdr"] < _LEVEL)).to_numpy()


def _tests(rows: pd.DataFrame) -> int:
    """How many tests the p-values were adjusted for, which may be more than these rows."""
    factors = (rows["pvalue_bonferroni"] / rows["pvalue"])[rows["pvalue"] > 0]
    return round(np.max(factors.to_numpy(), initial=max(len(rows), 1)))


def _pair_names(rows: pd.DataFrame) -> pd.Series:
    """Each pair by the traits that tell it from the others."""
    exposure, outcome = (
        rows[role].map({name: short(name) for name in rows[role].unique()}) for role in _ROLES
    )
    if rows["exposure"].nunique() == 1:
        return outcome
    return exposure if rows["outcome"].nunique() == 1 else exposure + " → " + outcome


def _subject(rows: pd.DataFrame) -> str:
    """The trait that all pairs share, for a title."""
    shared = [f": {short(rows[role].iloc[0])} as the {role}" for role in _ROLES if rows[role].nunique() == 1]
    return shared[0] if shared else ""


def _limit(values: np.ndarray, significant: np.ndarray) -> float:
    """The end of a scale, which a few noisy estimates must not set."""
    sizes = pd.Series(np.abs(values).ravel())
    return float(np.nanmax([sizes.quantile(0.95), sizes[significant.ravel()].max(), 0.05]))

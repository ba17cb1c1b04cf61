"""A method as a value: all that the package needs to know of an estimator, stated once.

``mr.ivw`` and a user's method are both functions of a table that carry a ``MethodSpec``. Given the options,
the spec yields ``Steps``, whose traceable ``estimate`` serves single fits, batches and studies alike.
"""

import functools
import inspect
import textwrap
import typing
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from numbers import Integral, Real
from typing import Any, Concatenate, Generic, Literal, NamedTuple, ParamSpec, Protocol, TypeVar

import numpy as np
import pandas as pd

from mrjax import progress
from mrjax.errors import InputError, warn
from mrjax.methods.estimate import Estimate, completed
from mrjax.methods.instruments import Floats, Instruments
from mrjax.methods.limits import MAX_INSTRUMENTS, Effort, Limit
from mrjax.methods.result import concerns
from mrjax.methods.rows import row_of, scalars
from mrjax.runtime.batch import Call
from mrjax.status import word

P = ParamSpec("P")
R = TypeVar("R")
R_co = TypeVar("R_co", covariant=True)

NEEDS = {
    "background": "Ω and C from LD score regression, with what was learned of the selection",
    "overlap": "the correlation of the two studies' errors",
    "ld": "the instruments' signed correlations, if clumping leaves any",
    "n": "the smaller study's sample size",
    "nuisance": "CAUSE's genome-wide parameters",
    "correlation": "the correlation of the errors of several exposures and the outcome",
}
"""The options that a workflow can fill in from the whole genome, for a method that ``needs`` them."""

_PLAIN_TYPES: dict[Any, tuple[Any, str]] = {
    bool: (bool, "true or false"),
    int: (Integral, "a whole number"),
    float: (Real, "a number"),
    float | None: (Real | None, "a number"),
}


class InstrumentRule(NamedTuple):
    """How a workflow chooses a method's instruments: by clumping at the p-value ``threshold`` and ``r2``.

    A method that ``models_background`` goes without the few largest effects, as LD score regression does.
    A ``third_sample`` method lets a separate GWAS choose, if there is one.
    """

    threshold: float = 5e-8
    r2: float = 0.001
    models_background: bool = False
    third_sample: bool = True


class Companion(NamedTuple):
    """A second row of results that workflows show beside a method's own: the same fit with other options."""

    name: str
    label: str
    options: dict[str, Any]


@dataclass(frozen=True)
class Steps(Generic[R]):
    """A method with its options settled. It is fitted as ``estimate(effects, *columns, *arrays, **static)``.

    Attributes
    ----------
    estimate
        A traceable function, defined at the top of a module, that returns an ``Estimate``.
    result
        The class of the result. Its own fields come from the estimate's details, ``settings`` and ``finish``.
    arrays, static
        The options that the compiler treats as data, and those for which it compiles a program each.
    columns
        The table's columns that ``estimate`` takes besides the effects. Padding holds 1.
    settings, finish
        Fields of the result that are known beforehand, and a function that makes the rest from the estimate.
    instruments, effects
        The rows to fit and the first argument of ``estimate``, if those are not simply the table's.
    min_instruments
        The fewest instruments, if the options call for more than the method's own number.
    effort
        The options that make a fit take longer than usual, and so lower the method's ``max_instruments``.
    left_out
        A short cut to the estimates without each of the fitted rows in turn, as arrays. Those that are not
        converged are refitted, as all are if it returns None.
    selection_threshold
        Only the variants whose ``pval_selection`` is at most this are fitted.
    exact_exposure
        Whether a standard error of 0 is allowed for the exposure.
    needs_table
        Whether the steps depend on the table, so that a study must make one for each replicate.
    by_strength
        For stacked tables, if the steps depend on a table only through the ends of its absolute exposure
        z-scores. From those it gives the ``arrays``, any changed ``settings``, and which tables are valid.
    with_background
        For a method that needs a background. A traceable function, defined at the top of a module, from the
        ``arrays`` under an empty background, and a replicate's Ω, C and their covariance, to its own arrays.
    width, first_try
        As for ``runtime.batch.Call``.
    passes
        How many times as long as its ``width`` suggests a fit takes. It shortens jobs, but takes no memory.
    """

    estimate: Callable[..., Estimate]
    result: Callable[..., R]
    arrays: tuple[Any, ...] = ()
    static: dict[str, Hashable] = field(default_factory=dict)
    columns: tuple[str, ...] = ()
    settings: dict[str, Any] = field(default_factory=dict)
    finish: Callable[[Estimate], dict[str, Any]] | None = None
    instruments: Instruments | None = None
    effects: Any = None
    min_instruments: int = 0
    effort: Effort = field(default_factory=dict)
    left_out: Callable[[], Estimate | None] | None = None
    selection_threshold: float = 1.0
    exact_exposure: bool = False
    needs_table: bool = False
    by_strength: Callable[[Floats, Floats], tuple[tuple[Any, ...], dict[str, Any], Any]] | None = None
    with_background: Callable[..., tuple[Any, ...]] | None = None
    width: int = 1
    passes: int = 1
    first_try: dict[str, Hashable] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class Problem(Call, Generic[R]):
    """One table's call of a kernel, and the function that makes the result from its output.

    A call that may take a while has a ``task`` to show.
    """

    finish: Callable[[Any], R]
    task: str = ""

    def solve(self) -> R:
        with progress.task_if(bool(self.task), self.task):
            return self.finish(self.run())


@dataclass(frozen=True, eq=False)
class MethodSpec(Generic[R]):
    """What workflows know of a method.

    Attributes
    ----------
    name, label, citation
        The method in tables and options, its name for readers, and the reference that reports cite.
    steps
        A function of the checked ``Instruments`` and the options. A study, whose replicates stay on the
        device, passes None for the instruments. For a plain function of a table, ``steps`` is None and
        ``fit_table`` gives the result.
    min_instruments, max_instruments, exposures
        The tables that the method can fit.
    rule, needs
        How workflows choose its instruments, and which of ``NEEDS`` they fill in.
    companion
        A function of the options, which gives a ``Companion`` or None.
    rehearsal
        A function of the options, which gives an invented problem that compiles to the same program as most
        real ones, or None. A workflow solves it while it reads its files.
    """

    name: str
    label: str
    options: Mapping[str, inspect.Parameter]
    steps: Callable[..., Steps[R]] | None
    fit_table: Callable[..., R] | None = None
    citation: str | None = None
    min_instruments: int = 1
    max_instruments: int = MAX_INSTRUMENTS
    exposures: Literal["one", "several", "any"] = "one"
    rule: InstrumentRule = InstrumentRule()  # noqa: RUF009 (a tuple)
    needs: tuple[str, ...] = ()
    companion: Callable[[Mapping[str, Any]], Companion | None] | None = None
    rehearsal: Callable[[Mapping[str, Any]], Problem[R] | None] | None = None

    @property
    def general(self) -> bool:
        """Whether it fits the usual table, of one exposure and many variants."""
        return self.max_instruments > 1 and self.exposures != "several"

    def limit(self, steps: Steps[R] | None = None) -> Limit:
        """The most instruments under the options of these steps, or under the default ones."""
        return Limit.of(self.name, self.max_instruments, steps.effort if steps else {})

    def takes(self, option: str) -> bool:
        return option in self.options or any(p.kind is p.VAR_KEYWORD for p in self.options.values())

    def split_rule(self, options: Mapping[str, Any]) -> tuple[InstrumentRule, dict[str, Any]]:
        """A workflow's options as the rule that they set, and the method's own.

        ``threshold`` and ``r2`` set the rule, unless the method has an unrelated option of that name.
        """
        own = dict(options)
        names = [
            name for name in ("threshold", "r2") if name not in self.options or "background" in self.needs
        ]
        return self.rule._replace(**{name: own.pop(name) for name in names if name in own}), own

    def check_options(self, options: Mapping[str, Any], also: Iterable[str] = ()) -> None:
        """Refuse options that the method does not take, and values that are not of an option's plain type."""
        for option, value in options.items():
            if not self.takes(option):
                known = ", ".join(dict.fromkeys([*self.options, *also])) or "none"
                raise InputError(f"{self.name} has no option {option!r}. It takes: {known}.")
            annotation = self.options[option].annotation if option in self.options else None
            kind, wanted = _PLAIN_TYPES.get(annotation, (object, ""))
            if not isinstance(value, kind):
                raise InputError(f"{self.name}'s {option} must be {wanted}; got {value!r}.")

    def problem(self, table: pd.DataFrame, *args: Any, **options: Any) -> Problem[R]:
        """Check a table and the options, and prepare the call that fits them."""
        return self._problem(table, args, options, as_row=False)

    def row_problem(self, table: pd.DataFrame, options: Mapping[str, Any]) -> Problem[Any]:
        """The ``problem``, for a result of which only ``to_rows()`` is wanted."""
        return self._problem(table, (), options, as_row=True)

    def _problem(
        self, table: pd.DataFrame, args: tuple[Any, ...], options: Mapping[str, Any], *, as_row: bool
    ) -> Problem[Any]:
        assert self.steps is not None
        instruments = Instruments(table, self.name, self.min_instruments)
        steps = self.steps(instruments, *args, **options)
        used = (steps.instruments or instruments).selected(steps.selection_threshold)
        used.require_at_least(max(self.min_instruments, steps.min_instruments))
        task = self._task(used, steps)
        effects = steps.effects or used.effects(exact_exposure=steps.exact_exposure)
        columns = (used.pad(used.column(name), 1) for name in steps.columns)
        finish: Callable[[Any], Any] = functools.partial(self._result, steps, used)
        if as_row and not used.exposures(None):
            finish = functools.partial(row_of, self.name, steps.result, scalars(steps.settings), used.count)
        arguments = effects, *columns, *steps.arrays
        return Problem(
            steps.estimate, arguments, steps.static, steps.width, steps.first_try, finish=finish, task=task
        )

    def prepare(self, table: pd.DataFrame, *args: Any, **options: Any) -> Problem[R] | R:
        """The ``problem``, or at once the result of a method that is not traceable."""
        if self.fit_table is None:
            return self.problem(table, *args, **options)
        instruments = Instruments(table, self.name, self.min_instruments)
        with progress.task_if(bool(task := self._task(instruments)), task):
            return self.fit_table(instruments, *args, **options)

    def fit(self, table: pd.DataFrame, *args: Any, **options: Any) -> R:
        """The result for one table, without warnings."""
        prepared = self.prepare(table, *args, **options)
        return prepared.solve() if isinstance(prepared, Problem) else prepared

    def _task(self, instruments: Instruments, steps: Steps[R] | None = None) -> str:
        """Refuse a table past the limit, and say what to show during a fit that may be slow."""
        limit, count = self.limit(steps), instruments.count
        limit.require(count)
        return f"Fitting {self.name} to {count:,} instruments" if limit.is_slow(count) else ""

    def _result(self, steps: Steps[R], instruments: Instruments, output: Estimate) -> R:
        estimate = completed(output)
        fields = result_fields(self.name, self.label, instruments, estimate) | steps.settings
        return steps.result(**fields | (steps.finish(estimate) if steps.finish else {}))


def result_fields(name: str, label: str, instruments: Instruments, estimate: Estimate) -> dict[str, Any]:
    """A result's fields from a completed estimate. Details by variant become columns of its table."""
    details = {key: np.asarray(value) for key, value in estimate.details.items()}
    by_variant = {
        key: details.pop(key)[: instruments.count]
        for key in list(details)
        if details[key].shape == (instruments.size,)
    }
    return {key: value if value.ndim else value.item() for key, value in details.items()} | {
        "method": name,
        "label": label,
        "beta": float(estimate.beta),
        "se": float(estimate.se),
        "ci": (float(estimate.ci[0]), float(estimate.ci[1])),
        "pvalue": float(estimate.pvalue),
        "n_instruments": instruments.count if estimate.n_instruments is None else int(estimate.n_instruments),
        "status": word(estimate.status),
        "instruments": instruments.frame.assign(**by_variant) if by_variant else instruments.frame,
    }


@typing.runtime_checkable
class Method(Protocol[P, R_co]):
    """An estimator: a function from a table of instruments to a result, whose ``spec`` describes it.

    ``mr.ivw`` and the other built-in estimators are methods, and ``mr.method`` makes one from your own
    function. Any of them can be given to ``fit_many``, ``leave_one_out``, ``analyse``, ``screen`` and
    ``study``.
    """

    spec: MethodSpec[Any]

    def __call__(self, table: pd.DataFrame, *args: P.args, **kwargs: P.kwargs) -> R_co: ...


AnyMethod = Method[..., Any]


def public_function(spec: MethodSpec[R], source: Callable[..., Any], returns: Any) -> Any:
    """The function that analysts call, with the documentation of ``source`` and the spec's options."""

    def fit(table: pd.DataFrame, *args: Any, **options: Any) -> R:
        result = spec.fit(table, *args, **options)
        for concern in concerns(spec.name, result):
            warn(concern)
        return result

    table = inspect.Parameter("table", inspect.Parameter.POSITIONAL_OR_KEYWORD, annotation=pd.DataFrame)
    parameters = [table, *spec.options.values()]
    function: Any = functools.update_wrapper(fit, source, updated=())
    function.__signature__ = inspect.Signature(parameters, return_annotation=returns)
    function.__annotations__ = {p.name: p.annotation for p in parameters if p.annotation is not p.empty}
    function.__annotations__["return"] = returns
    if spec.citation and "References" not in (text := inspect.getdoc(source) or ""):
        before, heading, examples = text.partition("\n\nExamples\n")
        reference = textwrap.fill(spec.citation, 100)
        function.__doc__ = f"{before}\n\nReferences\n----------\n{reference}{heading}{examples}"
    function.spec = spec
    return function


def estimator(
    label: str, **facts: Any
) -> Callable[[Callable[Concatenate[Instruments | None, P], Steps[R]]], Method[P, R]]:
    """Make a built-in method from the function that gives its ``Steps``. ``facts`` go to ``MethodSpec``."""

    def define(steps: Callable[Concatenate[Instruments | None, P], Steps[R]]) -> Method[P, R]:
        signature = inspect.signature(steps)
        options = dict(list(signature.parameters.items())[1:])
        spec: Any = MethodSpec(steps.__name__, label, options, steps, **facts)
        return public_function(spec, steps, typing.get_args(signature.return_annotation)[0])

    return define

"""The method table, from which ``mrjax fit``, ``mrjax run`` and ``mr.fit_many`` all work.

Estimators are looked up when used, so reading the table loads neither JAX nor pandas.
"""

import inspect
from collections.abc import Iterable, Mapping
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any, NamedTuple

import mrjax
from mrjax.errors import InputError

if TYPE_CHECKING:
    from mrjax.methods.base import Estimator


class Design(NamedTuple):
    """How ``analyse`` picks a method's instruments.

    A method that ``models_background`` goes without the few largest effects, as LD score regression does.
    A ``third_sample`` method lets a separate GWAS choose, if there is one.
    """

    threshold: float
    r2: float = 0.001
    models_background: bool = False
    third_sample: bool = True


class Method(NamedTuple):
    label: str
    design: Design = Design(5e-8)
    default: bool = False
    in_all: bool = True


METHODS = {
    "apss": Method("MR-APSS", Design(5e-5, models_background=True, third_sample=False), default=True),
    "raps": Method("MR-RAPS", default=True),
    "ivw": Method("IVW", default=True),
    "egger": Method("MR-Egger", default=True),
    "divw": Method("Debiased IVW", default=True),
    "weighted_median": Method("Weighted median", default=True),
    "weighted_mode": Method("Weighted mode", default=True),
    "mrmix": Method("MRMix"),
    "cml": Method("cML-MA"),
    "cause": Method("CAUSE", Design(1e-3, r2=0.1, third_sample=False)),
    "presso": Method("MR-PRESSO"),
    "contamination_mixture": Method("Contamination mixture"),
    "lasso": Method("MR-Lasso"),
    "wald_ratio": Method("Wald ratio", in_all=False),
    "raps_multivariable": Method("Multivariable MR-RAPS", in_all=False),
}
DEFAULT_METHODS = tuple(name for name, method in METHODS.items() if method.default)
_PLAIN: dict[Any, tuple[Any, str]] = {
    bool: (bool, "true or false"),
    int: (Integral, "a whole number"),
    float: (Real, "a number"),
    float | None: (Real | None, "a number"),
}
_SHORT = {
    "median": "weighted_median",
    "mode": "weighted_mode",
    "conmix": "contamination_mixture",
    "wald": "wald_ratio",
}


def full_name(name: object) -> str:
    """A method's key in the table, from that key or its short form in any case, or from its estimator."""
    key = str(getattr(name, "__name__", name)).strip().lower().replace("-", "_")
    key = _SHORT.get(key, key)
    if key not in METHODS:
        raise InputError(f"There is no method {name!r}. Choose from {', '.join(METHODS)}.")
    return key


def method_names(methods: str | Iterable[str]) -> list[str]:
    """The methods in a list or a comma-separated string. ``all`` is those for many variants, one exposure."""
    names: list[str] = []
    for name in methods.split(",") if isinstance(methods, str) else methods:
        everything = name.strip().lower() == "all"
        names += (
            [key for key, method in METHODS.items() if method.in_all] if everything else [full_name(name)]
        )
    if not names:
        raise InputError(f"Name at least one method: {', '.join(METHODS)}.")
    return list(dict.fromkeys(names))


def estimator(name: object) -> "Estimator[..., Any]":
    return getattr(mrjax, full_name(name))


def option_names(name: str) -> list[str]:
    """What a method takes after its table."""
    return list(inspect.signature(estimator(name).problem).parameters)[1:]


def check_options(name: str, options: Mapping[str, Any], also: Iterable[str] = ()) -> None:
    """Refuse options that a method does not take, and values that are not of an option's plain type."""
    known, types = option_names(name), estimator(name).problem.__annotations__
    for option, value in options.items():
        if option not in known:
            takes = ", ".join(dict.fromkeys([*known, *also])) or "none"
            raise InputError(f"{name} has no option {option!r}. It takes: {takes}.")
        kind, wanted = _PLAIN.get(types[option], (object, ""))
        if not isinstance(value, kind):
            raise InputError(f"{name}'s {option} must be {wanted}; got {value!r}.")


def options_by_method(
    names: list[str], options: Mapping[str, Mapping[str, Any]], common: Mapping[str, Any]
) -> dict[str, dict[str, Any]]:
    """Each method's own options, over those of the ``common`` ones that it takes and that are not None."""
    own = {full_name(name): dict(given) for name, given in options.items()}
    for name in own.keys() - set(names):
        raise InputError(f"There are options for {name}, which is not among the methods: {', '.join(names)}.")
    return {
        name: {key: value for key, value in common.items() if value is not None and key in option_names(name)}
        | own.get(name, {})
        for name in names
    }


def method_label(method: str) -> str:
    """The usual name for a row of the results."""
    if method == "apss_threshold":
        return "MR-APSS, as published"
    return METHODS[method].label if method in METHODS else method

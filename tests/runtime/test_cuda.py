"""Every kernel lowers for CUDA, with an accelerator's sizes, on a machine that has no GPU.

The public functions are called with a launcher that exports each kernel and makes up its output, so nothing
is compiled. A new kernel fails the test until one of the ``jobs`` reaches it.
"""

import ast
import importlib
import re
from collections import defaultdict
from contextlib import suppress
from functools import partial
from pathlib import Path

import jax
import jax.export
import numpy as np
import pytest

import mrjax as mr
from benchmarks import tables
from mrjax.columns import EFFECTS
from mrjax.kernels import base
from mrjax.kernels.apss.density import log_likelihood
from mrjax.kernels.reference import ldsc, ldsc_model
from mrjax.kernels.region.ld import LowRank
from mrjax.methods.region.signals import check_against_ld
from mrjax.methods.registry import built_in_methods
from mrjax.precision import float64
from mrjax.runtime import batch, launcher
from mrjax.simulate.expression import expression
from mrjax.simulate.margins import margins
from mrjax.simulate.scenarios import MODELS

PACKAGE = Path(mr.__file__).parent


def jobs():
    """Calls that between them launch every kernel."""
    table, joint, selected = tables.instruments(40), tables.three_exposures(40), tables.selected(40)
    _, nuisance = tables.for_cause(40)
    published, learned = tables.background(), tables.background(learned=True)
    own = {"apss": (selected, published), "cause": (table, nuisance), "wald_ratio": (table[:1],)}
    for name, method in built_in_methods().items():
        yield partial(method, *own.get(name, [joint if method.spec.exposures == "several" else table]))
        if method.spec.exposures == "any":
            yield partial(method, joint.assign(n_outcome=1e5))
    yield partial(mr.mediation, joint)
    yield partial(mr.ivw, table, ld=np.eye(40))
    yield partial(mr.pcgmm, table, ld=np.eye(40))
    yield partial(mr.susie, table, np.eye(40), trait="exposure")
    yield partial(check_against_ld, np.ones((2, 40)), LowRank(np.eye(40, 10)))
    yield partial(mr.cause_nuisance, tables.genome(10_000))
    yield partial(mr.late_clusters, margins(60))

    for solver in ("em", "lbfgs"):
        yield partial(mr.apss, selected, published, solver=solver, interval=False)
    point = {"beta": 0.1, "pi": 0.5, "sigma2": 1e-5, "tau2": 1e-6}
    yield partial(
        launcher.launch, log_likelihood, *mr.apss.spec.problem(selected, published).args[:5], **point
    )
    yield partial(mr.raps, table, shrinkage=True)
    yield lambda: mr.raps_diagnostics(mr.raps(table))
    for name in ("raps", "weighted_median"):
        yield partial(mr.leave_one_out, tables.instruments(70), name)
    for fit in (
        partial(mr.raps, table),
        partial(mr.apss, selected, published),
        partial(mr.apss, selected, learned),
    ):
        yield lambda fit=fit: mr.influence(fit())
        yield lambda fit=fit: mr.posterior(fit())
    genes = expression(20, 50)
    for n_factors in (2, "ed", "bcv"):
        yield partial(mr.cate, genes.y, genes.group, n_factors=n_factors)

    yield partial(mr.fit_many, mr.Effects(*(np.tile(table[name], (9, 1)) for name in EFFECTS), 1), "ivw")
    for model in MODELS:
        yield partial(mr.study, {"model": model}, "apss" if model == "polygenic" else "ivw", replicates=8)
    z = np.ones((2, 1000))
    yield partial(launcher.launch, batch._take, (z,), np.arange(2))
    yield partial(launcher.launch, ldsc.fit_blocks, *ldsc_model.in_blocks(np, z, z, z[0], z[0]), 1000.0)


def made_up(path, leaf):
    """An output that lets the host's code go on."""
    dtype = jax.numpy.result_type(leaf)
    known = [value for name, value in {"status": 0, "n_roots": 1}.items() if name in str(path)]
    return np.full(np.shape(leaf), known[0] if known else 0.5 if dtype.kind == "f" else 10, dtype)


@pytest.fixture(scope="module")
def lowered():
    """The CUDA modules of each launched function, or the errors that kept it from having any."""
    found, outputs = defaultdict(list), {}

    def export(kernel, args, static):
        leaves, structure = jax.tree.flatten(args)
        key = kernel, tuple(static.items()), structure, tuple(map(np.shape, leaves))
        if key not in outputs:
            modules = found[static.get("function", kernel)]

            def flat(*leaves):
                output = kernel(*jax.tree.unflatten(structure, leaves), **static)
                outputs[key] = jax.tree.map_with_path(made_up, output)
                return jax.tree.leaves(output)

            try:
                with float64():
                    modules.append(
                        jax.export.export(jax.jit(flat), platforms=["cuda"])(*leaves).mlir_module()
                    )
            except Exception as error:
                modules.append(error)
        return outputs[key]

    # JAX keeps the traces under a default device apart, so the accelerator's sizes are used here alone.
    with pytest.MonkeyPatch.context() as patch, jax.default_device("cpu"), np.errstate(all="ignore"):
        patch.setattr(launcher, "_run", export)
        patch.setattr(base, "platform", lambda: "gpu")
        for job in jobs():
            with suppress(Exception):  # Made-up numbers need not make sense to the host.
                job()
    return found


def test_every_kernel_lowers_with_no_call_to_the_host_and_no_cpu_trick(lowered):
    assert {
        kernel: module for kernel in lowered for module in lowered[kernel] if not isinstance(module, str)
    } == {}
    for kernel, modules in lowered.items():
        text = "".join(modules)
        calls = set(re.findall(r"custom_call @(\w+)", text))
        assert not {name for name in calls if re.search("lapack|callback|hybrid|cpu", name)}, kernel
        assert "optimization_barrier" not in text, kernel


def test_no_launched_function_is_left_out(lowered):
    launched = set()
    for path in PACKAGE.rglob("*.py"):
        if re.search(r"\b(launch|launch_resident|Call)\(", source := path.read_text("utf-8")):
            module = importlib.import_module(".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts))
            for node in ast.walk(ast.parse(source)):
                if isinstance(node, ast.Call) and ast.unparse(node.func) in (
                    "launch",
                    "launch_resident",
                    "Call",
                ):
                    # A local name is a method's step or a late import. The next test sees to those.
                    with suppress(NameError):
                        launched.add(eval(ast.unparse(node.args[0]), vars(module)))
    assert len(launched) > 15
    assert {kernel for kernel in launched - lowered.keys() if kernel.__name__ != "_map_groups"} == set()


def test_no_module_of_kernels_is_left_out(lowered):
    text = "".join(module for modules in lowered.values() for module in modules if isinstance(module, str))
    reached = {Path(name) for name in set(re.findall(r'"([^"]+\.py)":\d', text))}
    sources = {path: path.read_text("utf-8") for path in (PACKAGE / "kernels").rglob("*.py")}
    assert {path for path, source in sources.items() if "import jax" in source} - reached == set()


def test_a_cpu_alone_gets_the_fake_branch():
    for platform, count in (("cpu", 1), ("cuda", 0)):
        exported = jax.export.export(jax.jit(jax.vmap(base.materialise)), platforms=[platform])(
            np.ones((2, 3))
        )
        assert exported.mlir_module().count("stablehlo.optimization_barrier") == count

"""Every workflow on small inputs, which ``test_devices`` runs with two devices and with one.

As a script it has an accelerator's sizes. It stores each workload's table, and the devices that computed it.
"""

import pickle
import sys
from pathlib import Path

import jax
import numpy as np

import mrjax as mr
from benchmarks import tables
from mrjax.columns import EFFECTS
from mrjax.simulate.expression import expression
from mrjax.simulate.margins import margins

BATCHES = ("tables", "stack", "study", "clusters")
_METHODS = {"methods": ["ivw", "weighted_median"], "options": {"weighted_median": {"n_boot": 50}}}


@mr.method(needs=["background"], threshold=1e-3)
def corrected(effects, *, background):
    """IVW, less the covariance of the errors."""
    x, y = effects.weight * effects.x / effects.se_x, effects.weight * effects.y / effects.se_y
    return mr.Estimate((x @ y - background.c[0, 1] * effects.weight.sum()) / (x @ x), background.omega[0, 0])


def workloads(genome, traits, proteome):
    frames = [tables.selected(50, seed=seed) for seed in range(40)]
    stack = mr.Effects(*(np.array([frame[name] for frame in frames]) for name in EFFECTS))
    region = proteome.manifest.parent / "proteins/PROT1.tsv.gz", proteome.outcome, proteome.panel
    genes = [expression(20, 50, seed=seed)[:2] for seed in range(2)]
    polygenic = {"model": "polygenic", "n_variants": 10_000, "c12": 0.2}
    return {
        "tables": lambda: mr.fit_many(frames, "divw"),
        "stack": lambda: mr.fit_many(stack, "divw"),
        "study": lambda: mr.study(polygenic, corrected, replicates=20).replicates,
        "clusters": lambda: mr.late_clusters(margins(60), n_boot=200, n_null=0).pairs,
        "analyse": lambda: mr.analyse(*genome, **_METHODS).to_frame(),
        "screen": lambda: mr.screen(*traits, exposures="trait1", **_METHODS).to_frame(),
        "cis": lambda: mr.cis(*region, region=proteome.truth["region"][0]).to_frame(),
        "cate": lambda: mr.cate_many(genes, n_factors=1)[1].to_frame(),
    }


def main(inputs, out, *names):
    from mrjax.kernels import base
    from mrjax.runtime import devices, launcher

    base.platform, devices.free_bytes = lambda: "gpu", lambda device: 32 << 20
    used, run = set(), launcher._run

    def watched(*call):
        output = run(*call)
        used.update(device.id for leaf in jax.tree.leaves(output) for device in leaf.devices())
        return output

    def record(job):
        used.clear()
        return job(), set(used)

    launcher._run = watched
    jobs = workloads(*pickle.loads(Path(inputs).read_bytes()))
    found = {name: record(jobs[name]) for name in names or jobs}
    with jax.default_device(jax.devices()[1]):
        found["chosen tables"] = record(jobs["tables"])
        found["chosen study"] = record(lambda: mr.study({"model": "weak"}, "divw", replicates=9).summary)
    Path(out).write_bytes(pickle.dumps(found))


if __name__ == "__main__":
    main(*sys.argv[1:])

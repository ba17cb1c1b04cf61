"""late_clusters against the SciPy loop of the tests, per replicate. Run it from the repository's root.

Our time is a whole default call, with its intervals and its homogeneity test, divided by the bootstrap and
jackknife replicates alone. The loop's time is that of one bootstrap replicate.
"""

import runpy
import sys

import jax
import numpy as np
from timing import first_and_warm, process

import mrjax as mr
from mrjax.simulate.margins import margins

oracle = runpy.run_path("tests/clusters_oracle.py")
LARGE = "import mrjax, mrjax.simulate.margins as m; mrjax.late_clusters(m.margins(50_000), n_null=0)"


def compare(n_snps, repeats):
    table, rng = margins(n_snps, invalid=0.3), np.random.default_rng(0)
    x, y = table["beta_exposure"].to_numpy(), table["beta_outcome"].to_numpy()
    z = x / table["se_exposure"].to_numpy()
    clubs = oracle["select"](z, y, np.arange(n_snps))

    def replicate():
        oracle["estimates"](z, x, y, clubs, oracle["select"](z, y, rng.integers(n_snps, size=n_snps)))

    _, loop = first_and_warm(replicate, 3 * repeats)
    first, warm = first_and_warm(lambda: mr.late_clusters(table), repeats)
    each = warm / (1000 + n_snps)
    print(
        f"{n_snps:,} SNPs: first call {first:.2f} s, warm {warm:.3f} s, {1e6 * each:.0f} µs a replicate; "
        f"SciPy {1e3 * loop:.1f} ms; {loop / each:.0f} times as fast (target 50)"
    )
    return table


if __name__ == "__main__":
    large = process(sys.executable, "-c", LARGE)
    print(f"50,000 SNPs, 2,000 replicates: {large.seconds:.1f} s, {large.megabytes:.0f} MB (target 2,000)")
    compare(173, 9)
    table = compare(5720, 2)
    if jax.default_backend() != "cpu":
        _, warm = first_and_warm(lambda: mr.late_clusters(table, n_boot=10_000, n_null=0))
        print(f"10,000 and the jackknife on {jax.devices()[0].device_kind}: {warm:.2f} s (target 0.4)")

"""CATE through its public functions, against cate 1.1.1. Each case has a process, to measure its memory."""

import resource
import subprocess
import sys

from timing import first_and_warm

import mrjax as mr
from mrjax.simulate.expression import expression

# Samples, genes, options, and the CPU seconds of cate.fit or est.confounder.num in R 4.2. Ten true factors.
CASES = {
    "robust regression": (500, 100_000, {"n_factors": 10}, 21.6),
    "negative controls": (500, 100_000, {"n_factors": 10, "negative_controls": range(100)}, None),
    "factors by bcv": (500, 100_000, {}, None),
    "small": (200, 20_000, {"n_factors": 10}, 2.46),
    "small, too many factors": (200, 20_000, {"n_factors": 15}, None),
    "small, factors by bcv": (200, 20_000, {}, 31.3 + 2.46),
}


def measure(label):
    samples, genes, options, peer = CASES[label]
    mr.cate(*expression(20, 50, 2)[:2], n_factors=2)
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    study = expression(samples, genes, 10)
    first, warm = first_and_warm(lambda: mr.cate(study.y, study.group, **options), repeats=3)
    copies = (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) * 1024 / study.y.nbytes
    ratio = f"  R {peer:.3g} s, {peer / warm:.0f} times" if peer else ""
    print(
        f"{label:24} {samples} x {genes:<6}  first {first:.2f} s  warm {warm:.2f} s  "
        f"peak {copies:.1f} matrices, with the input{ratio}"
    )


if __name__ == "__main__":
    if sys.argv[1:]:
        measure(sys.argv[1])
    else:
        for label in CASES:
            subprocess.run([sys.executable, __file__, label], check=True)

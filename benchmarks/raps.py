"""MR-RAPS through its public functions, against mr.raps 0.4.2 on the same simulated tables."""

import jax
from timing import first_and_warm

import mrjax as mr
from mrjax.simulate.weak_instruments import weak_instruments

# CPU seconds of mr.raps(table, diagnostics = FALSE) in R 4.2, by variants and shrinkage.
PEER = {(160, False): 0.11, (160, True): 0.57, (10_000, False): 3.2, (10_000, True): 54.6}


def report(label, call, peer=None, repeats=9):
    first, warm = first_and_warm(call, repeats)
    ratio = f"  R {peer:g} s, {peer / warm:.0f} times" if peer else ""
    print(f"{label:38} first {first:5.2f} s  warm {1e3 * warm:7.2f} ms{ratio}")


def main():
    print(jax.devices()[0].device_kind)
    for size, shrinkage in [*PEER, (100_000, False)]:
        table = weak_instruments(size)
        label = f"{size} variants" + ", shrinkage" * shrinkage
        report(label, lambda t=table, s=shrinkage: mr.raps(t, shrinkage=s), PEER.get((size, shrinkage)))
    tables = [weak_instruments(seed=seed) for seed in range(1000)]
    report("1000 tables of 160", lambda: mr.fit_many(tables, method="raps"), 1000 * PEER[160, False], 3)
    fit = mr.raps(tables[0])
    report("diagnostics, 160 variants", lambda: mr.raps_diagnostics(fit))


if __name__ == "__main__":
    main()

"""Time every public function and command beside its peers, and rewrite the table in docs/performance.md."""

import argparse
import compileall
import json
import subprocess
import sys
from pathlib import Path

import platformdirs

from benchmarks import table
from benchmarks.cases import CASES
from benchmarks.measure import ROOT, measure
from mrjax.runtime.files import write_json


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", help="run only the rows whose job or input holds one of these")
    parser.add_argument("--list", action="store_true", help="list the rows, and run nothing")
    parser.add_argument("--usual", action="store_true", help="leave out other sizes, batches and peers")
    parser.add_argument(
        "--resume", action="store_true", help="keep the saved measurements, and take the rest"
    )
    parser.add_argument("--write", action="store_true", help="rewrite the page after a run of some rows, too")
    parser.add_argument(
        "--peers", type=Path, action="append", default=[], help="a folder of peers' programs or modules"
    )
    parser.add_argument(
        "--folder",
        type=Path,
        default=platformdirs.user_cache_path("mrjax") / "benchmarks",
        help="where the simulated inputs and results.json are kept (default: %(default)s)",
    )
    return parser.parse_args()


def main() -> None:
    options = _arguments()
    cases = [case for case in CASES if not options.names or any(name in case.key for name in options.names)]
    if options.list or not cases:
        print("\n".join(case.key for case in cases or CASES))
        sys.exit(None if cases else "No row has such a name.")

    # As an installed package is, so that no row pays for compiling Python.
    compileall.compile_dir(ROOT / "mrjax", quiet=2)
    options.folder.mkdir(parents=True, exist_ok=True)
    saved = options.folder / "results.json"
    results = json.loads(saved.read_text()) if saved.exists() else {}
    # In a process of its own, since JAX takes hold of a GPU's memory.
    machine = json.loads(subprocess.check_output([sys.executable, "-m", "benchmarks.machine"], cwd=ROOT))
    rows = results.get(machine["backend"], {}).get("rows", {})
    results[machine["backend"]] = machine | {"rows": rows}

    for case in cases:
        if case.needs_accelerator and machine["backend"] == "cpu":
            continue
        for variant in case.variants[:1] if options.usual else case.variants:
            if options.resume and "first" in rows.get(case.key, {}).get(variant, {}):
                continue
            found = measure(case.key, variant, options.folder, options.peers)
            rows.setdefault(case.key, {})[variant] = found
            write_json(results, saved)
            shown = found.get("error") or ", ".join(f"{name} {value:.4g}" for name, value in found.items())
            print(f"{case.key} ({variant}): {shown}", file=sys.stderr, flush=True)

    print(table.markdown(cases, results), table.ranking(cases, rows, machine["rates"]), sep="\n\n")
    if options.write or not options.names:
        table.rewrite(ROOT / "docs/performance.md", table.markdown(CASES, results))


if __name__ == "__main__":
    main()

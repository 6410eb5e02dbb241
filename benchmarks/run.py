"""Print each case beside TensorFlow's Python API: `python benchmarks/run.py [SUITE ...]`.

A suite is a module in benchmarks/suites whose `rows()` yields `harness.Row`s and `harness.Growth`s.
"""

import argparse
import compileall
import importlib
import importlib.util
import json
import os
import subprocess
import sys
from pathlib import Path

from harness import Growth, Row, markdown

SUITES = sorted(path.stem for path in (Path(__file__).parent / "suites").glob("*.py"))


def amount(value: float, unit: str) -> str:
    if unit != "s":
        return f"{value:.0f} {unit}"
    scale, unit = next(
        each for each in [(1, "s"), (1e3, "ms"), (1e6, "µs"), (1e9, "ns")] if value * each[0] >= 1
    )
    return f"{value * scale:.3g} {unit}"


def cells(row: Row) -> dict[str, str]:
    columns = {
        "TensorFlow": amount(row.theirs, row.unit),
        "tfcffi": amount(row.ours, row.unit),
        "vs TensorFlow": f"{row.ratio:.2f}x",
        "Target": f"{row.target:.3g}x" + ("" if row.is_met else " **missed**"),
    }
    if row.pytorch:
        columns["PyTorch"] = amount(row.pytorch, row.unit)
        columns["vs PyTorch"] = f"{row.pytorch / row.ours:.2f}x"
    return columns


def growth_cells(row: Growth) -> dict[str, str]:
    return {
        "Size": f"{row.size:,}",
        "Time": amount(row.usual, "s"),
        "At ten times the size": amount(row.tenfold, "s"),
        "Factor": f"{row.tenfold / row.usual:.1f}",
    }


def compile_bytecode() -> None:
    """Without bytecode, TensorFlow's import takes twice as long and flatters tfcffi."""
    for package in ("tfcffi", "tensorflow", "keras", "numpy", "google.protobuf", "torch"):
        spec = importlib.util.find_spec(package)
        for folder in (spec and spec.submodule_search_locations) or ():
            compileall.compile_dir(folder, quiet=2)


def run_suite(name: str, record: Path | None) -> None:
    comparisons, growths = {}, {}
    for row in importlib.import_module(f"suites.{name}").rows():
        print(row, file=sys.stderr)
        if isinstance(row, Growth):
            growths[row.case] = growth_cells(row)
        else:
            comparisons[row.case] = cells(row)
        if record:
            with record.open("a") as file:
                print(json.dumps({"suite": name, **row._asdict()}), file=file)
    tables = [markdown("Case", table) for table in (comparisons, growths) if table]
    print(f"\n### {name}", *tables, sep="\n\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="*", metavar="SUITE", help=", ".join(SUITES))
    parser.add_argument("--record", type=Path, help="also append each row to this JSON Lines file")
    arguments = parser.parse_args()
    if unknown := set(arguments.suites) - set(SUITES):
        parser.error(f"no suite is named {unknown.pop()}")
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    if len(arguments.suites) == 1:
        compile_bytecode()
        run_suite(arguments.suites[0], arguments.record)
        return
    record = ["--record", str(arguments.record)] if arguments.record else []
    for name in arguments.suites or SUITES:  # A process each, as plugins cannot be unloaded.
        subprocess.run([sys.executable, __file__, name, *record], check=True)


if __name__ == "__main__":
    main()

"""Times tfcffi beside TensorFlow's Python API, in turns, so that both see the same machine."""

import subprocess
import sys
import time
import timeit
from collections.abc import Callable
from typing import Any, NamedTuple

Work = str | Callable[[], object]
Table = dict[str, dict[str, str]]
"""For each row's label, its cells by the column's heading."""


class Row(NamedTuple):
    """One case. The ratio is TensorFlow's cost over ours, so higher is better."""

    case: str
    ours: float
    theirs: float
    target: float = 0.95
    unit: str = "s"
    pytorch: float | None = None

    @property
    def ratio(self) -> float:
        return self.theirs / self.ours

    @property
    def is_met(self) -> bool:
        """A call under 50 microseconds with no target of its own may cost 10 more than theirs."""
        is_quick = self.unit == "s" and self.target < 1 and self.theirs < 50e-6
        return self.ours <= self.theirs + 10e-6 if is_quick else self.ratio >= self.target


class Growth(NamedTuple):
    """One case at `size` and at ten times that, where linear work costs ten times as much."""

    case: str
    size: int
    usual: float
    tenfold: float


def best_times(*works: Work, names: dict[str, Any] | None = None, rounds: int) -> list[float]:
    """The best time per call of each work, taken in turns."""
    timers = [timeit.Timer(work, "import gc; gc.enable()", globals=names) for work in works]
    counts = []
    for timer in timers:
        timer.timeit(1)
        counts.append(max(1, int(0.01 / timer.timeit(3) * 3)))
    times = [
        [timer.timeit(count) / count for timer, count in zip(timers, counts, strict=True)]
        for _ in range(rounds)
    ]
    return [min(each) for each in zip(*times, strict=True)]


def growth(case: str, make: Callable[[int], Work], size: int, rounds: int = 3) -> Growth:
    """How tfcffi's time grows. `make(size)` prepares the inputs and returns the work to time."""
    return Growth(case, size, *best_times(make(size), make(10 * size), rounds=rounds))


def compare(
    case: str,
    ours: Work,
    theirs: Work,
    target: float = 0.95,
    names: dict[str, Any] | None = None,
    rounds: int = 15,
) -> Row:
    """The best time per call of each side, given as callables or as statements over `names`."""
    best_ours, best_theirs = best_times(ours, theirs, names=names, rounds=rounds)
    return Row(case, best_ours, best_theirs, target)


def first_result(code: str) -> tuple[float, float]:
    """Seconds from starting a process until it has run `code`, and its peak MiB by then."""
    report = (
        "print(time.time(), next(s for s in open('/proc/self/status') if 'VmHWM' in s).split()[1])"
    )
    start = time.time()
    output = subprocess.run(
        [sys.executable, "-c", f"{code}\nimport time\n{report}"],
        capture_output=True,
        text=True,
        check=True,
    )
    finished, peak = output.stdout.split()[-2:]
    return float(finished) - start, int(peak) / 1024


def compare_processes(
    case: str, ours: str, theirs: str, target: float = 0.95, rounds: int = 5
) -> tuple[Row, Row]:
    """The best time and the least peak memory of two programs, each from process start."""
    runs = [(*first_result(ours), *first_result(theirs)) for _ in range(rounds)]
    our_time, our_peak, their_time, their_peak = map(min, zip(*runs, strict=True))
    memory = Row(f"{case}: peak memory", our_peak, their_peak, unit="MiB")
    return Row(case, our_time, their_time, target), memory


def markdown(heading: str, table: Table) -> str:
    """A Markdown table, whose first column has `heading` and the labels of the rows."""
    columns = list(dict.fromkeys(column for cells in table.values() for column in cells))
    lines = [[heading, *columns], ["---", *["--:"] * len(columns)]]
    lines += [[label, *(cells.get(name, "") for name in columns)] for label, cells in table.items()]
    return "\n".join(map(markdown_row, lines))


def markdown_row(cells: list[str]) -> str:
    return "| " + " | ".join(cells) + " |"

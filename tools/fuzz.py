"""Call ops and public methods with wrong arguments, and report what kills or hangs the process.

    python tools/fuzz.py [--seed N] [--calls N] [--extreme] [--every N] [TARGET ...]

Each target runs in a child process with caps on memory and time, in an empty temporary folder.
"""

import argparse
import collections
import contextlib
import mmap
import os
import random
import resource
import signal
import sys
import tempfile
from collections.abc import Callable, Iterator
from typing import NamedTuple

from fuzzing import methods, ops

MEMORY_CAP = 6 * 2**30
SECONDS_PER_CALL = 10
MOST_FAILURES_PER_TARGET = 4

# Given a random generator and whether to use extreme values: a description and the call itself.
Maker = Callable[[random.Random, bool], tuple[str, Callable[[], object]]]


class Failure(NamedTuple):
    target: str
    number: int
    ending: str
    call: str
    last_words: str


def run_calls(
    name: str, make: Maker, numbers: range, options: argparse.Namespace, note: mmap.mmap
) -> None:
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_CAP, MEMORY_CAP))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))

    def record(number: int, text: str) -> None:
        note[:] = f"{number} {text}".encode(errors="replace")[: len(note)].ljust(len(note))

    for number in numbers:
        signal.alarm(SECONDS_PER_CALL)
        record(number, "(while preparing the call)")
        description, call = make(random.Random(f"{options.seed} {name} {number}"), options.extreme)
        record(number, description)
        with contextlib.suppress(Exception):
            call()


def fuzz(name: str, make: Maker, options: argparse.Namespace) -> Iterator[Failure]:
    """Forking is quick, and safe because this process never starts the runtime."""
    start, note = 0, mmap.mmap(-1, 1500)
    for _ in range(MOST_FAILURES_PER_TARGET):
        with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile() as output:
            if not (child := os.fork()):
                try:
                    os.chdir(folder)
                    for stream in (1, 2):
                        os.dup2(output.fileno(), stream)
                    run_calls(name, make, range(start, options.calls), options, note)
                    os._exit(0)
                except BaseException as error:
                    print(f"F the fuzzer itself failed] {error!r}", flush=True)
                    os._exit(1)
            code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
            if code == 0:
                return
            output.seek(0)
            lines = output.read().decode(errors="replace").splitlines()
        number, call = note[:].decode(errors="replace").rstrip().split(" ", 1)
        ending = (
            "hang"
            if code == -signal.SIGALRM
            else signal.Signals(-code).name
            if code < 0
            else f"exit {code}"
        )
        fatal = next(
            (line for line in lines if line.startswith("F") or ": F " in line),
            lines[-1] if lines else "",
        )
        yield Failure(name, int(number), ending, call, fatal.partition("] ")[2] or fatal)
        start = int(number) + 1


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("targets", nargs="*", help='op or method names, or "ops" or "methods"')
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--calls", type=int, default=300, help="for each target")
    parser.add_argument("--extreme", action="store_true", help="also use huge sizes and indices")
    parser.add_argument("--every", type=int, default=1, help="take only every Nth target")
    options = parser.parse_args()
    groups = {"ops": ops.targets(), "methods": methods.targets()}
    makers = {name: make for group in groups.values() for name, make in group.items()}
    names = [name for asked in options.targets or groups for name in groups.get(asked, [asked])]
    failed: collections.Counter[str] = collections.Counter()
    for name in names[:: options.every]:
        for failure in fuzz(name, makers[name], options):
            failed[name] += 1
            print(f"{failure.ending}: {failure.call}\n    {failure.last_words[:200]}", flush=True)
    print(f"{len(failed)} of {len(names[:: options.every])} targets failed: {' '.join(failed)}")
    sys.exit(bool(failed))


if __name__ == "__main__":
    main()

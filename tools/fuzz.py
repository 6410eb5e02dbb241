"""Call ops and public functions with random arguments, and report crashes, hangs and wrong answers.

    python tools/fuzz.py [--seed N] [--calls N] [--extreme] [--traced] [--refusals] [TARGET ...]

Each target runs in a child process with caps on memory and time, in an empty temporary folder.
"""

import argparse
import contextlib
import ctypes
import faulthandler
import multiprocessing
import os
import random
import resource
import signal
import sys
import tempfile
import time
import traceback
import warnings
from collections.abc import Callable, Generator, Iterator
from typing import NamedTuple

from fuzzing import arrays, methods, ops, workflows
from fuzzing.answers import WrongAnswerError

from tfcffi.dispatch.validation import checks

MEMORY_CAP = 4 * 2**30
SECONDS_PER_CALL = 20
PROCESSOR_SECONDS_PER_CALL = 4
MOST_FAILURES_PER_TARGET = 5
MOST_REFUSALS_PER_TARGET = 12

# The first yields the source of each call and is sent its error or None; the second makes a call.
Explorer = Callable[[random.Random, argparse.Namespace], Generator[str, Exception | None, None]]
Target = tuple[Explorer, Callable[[str], object]]


class Progress(ctypes.Structure):
    """The counts of calls and the latest call, in shared memory that survives a child's crash."""

    _fields_ = [
        ("calls", ctypes.c_long),
        ("successes", ctypes.c_long),
        ("source", ctypes.c_char * 4000),
    ]


class Finding(NamedTuple):
    ending: str
    call: str
    last_output: str


progress = multiprocessing.RawValue(Progress)


def restart_clocks() -> None:
    signal.alarm(SECONDS_PER_CALL)
    signal.setitimer(signal.ITIMER_PROF, PROCESSOR_SECONDS_PER_CALL)


def in_child(work: Callable[[], object]) -> tuple[str, list[str]]:
    """Run `work` in a child. Return how that ended ("" for success), and its lines of output.

    Forking is quick, and safe because this process never starts the runtime.
    """
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile() as output:
        if not (child := os.fork()):
            try:
                os.chdir(folder)
                for stream in (1, 2):
                    os.dup2(output.fileno(), stream)
                resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_CAP, MEMORY_CAP))
                resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
                faulthandler.register(signal.SIGALRM, all_threads=False, chain=True)
                restart_clocks()
                work()
                os._exit(0)
            except BaseException as error:
                print(f"F the fuzzer itself failed] {error!r}", flush=True)
                os._exit(1)
        code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        output.seek(0)
        lines = output.read().decode(errors="replace").splitlines()
    if code >= 0:
        return f"exit {code}" if code else "", lines
    name = signal.Signals(-code).name
    return {"SIGALRM": "hang", "SIGPROF": "busy"}.get(name, name), lines


def is_refusal(error: Exception) -> bool:
    *_, (frame, _) = traceback.walk_tb(error.__traceback__)
    return frame.f_globals is vars(checks)


def make_calls(target: Target, seed: str, last: int, options: argparse.Namespace) -> None:
    explore, run = target
    sources, error = explore(random.Random(seed), options), None
    with contextlib.suppress(StopIteration):
        while progress.calls < last and time.process_time() < options.seconds:
            restart_clocks()
            source = sources.send(error)
            progress.calls += 1
            progress.source = source.encode(errors="replace")[: Progress.source.size]
            try:
                run(source)
                progress.successes += 1
                error = None
            except Exception as raised:
                error = raised
                if isinstance(error, WrongAnswerError):
                    print(f"\nwrong\t{str(error)!r}\t{source}", flush=True)
                elif options.refusals and is_refusal(error):
                    print(f"\nrefused\t{str(error)!r}\t{source}", flush=True)


def needless_refusals(run: Callable[[str], object], lines: list[str]) -> Iterator[Finding]:
    """Refused calls that succeed unchecked. Some only seem to, by reading out of bounds."""

    def unchecked() -> None:
        checks.check = lambda *_: None
        run(source)

    refusals = [line.split("\t")[1:] for line in lines if line.startswith("refused\t")]
    reported = set()
    for message, source in refusals[:: len(refusals) // MOST_REFUSALS_PER_TARGET + 1]:
        if (kind := message.partition(";")[0]) not in reported and not in_child(unchecked)[0]:
            reported.add(kind)
            yield Finding("refused", source, message)


def fuzz(name: str, target: Target, options: argparse.Namespace) -> Iterator[Finding]:
    last = progress.calls + options.calls
    for attempt in range(MOST_FAILURES_PER_TARGET):
        seed = f"{options.seed} {name} {attempt}"
        ending, lines = in_child(lambda: make_calls(target, seed, last, options))  # noqa: B023
        for line in lines:
            if line.startswith("wrong\t"):
                _, message, source = line.split("\t")
                yield Finding("wrong", source, message)
        if not ending:
            yield from needless_refusals(target[1], lines)
            return
        fatal = [line for line in lines if line.startswith("F") or ": F " in line]
        fatal += [line.strip() for line in lines if line.startswith("  File ")]  # Where it hung.
        words = (fatal or lines[-1:] or [""])[0]
        call = progress.source.decode(errors="replace")
        yield Finding(ending, call, words.partition("] ")[2] or words)
        if ending in ("hang", "busy"):
            return


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    add = parser.add_argument
    add(
        "targets",
        nargs="*",
        help="names, or the groups ops, checked, methods, arrays and workflows",
    )
    add("--seed", type=int, default=0)
    add("--calls", type=int, default=1000, help="at most, for each target")
    add(
        "--patience",
        type=int,
        default=300,
        help="leave an op after so many calls with no new error",
    )
    add("--seconds", type=float, default=1, help="of processor time at most, for each target")
    add("--every", type=int, default=1, help="take only every Nth target")
    add("--extreme", action="store_true", help="also use huge sizes and indices")
    add("--traced", action="store_true", help="also call ops inside tfc.function")
    add("--refusals", action="store_true", help="also report refused calls that would succeed")
    options = parser.parse_args()
    warnings.filterwarnings("ignore", ".*multi-threaded")  # They are NumPy's, which survive a fork.
    groups = {
        "ops": ops.targets(),
        "methods": methods.targets(),
        "arrays": arrays.targets(),
        "workflows": workflows.targets(),
    }
    groups["checked"] = {
        name: each for name, each in groups["ops"].items() if checks.kernel_conditions(name)
    }
    targets = {name: target for group in groups.values() for name, target in group.items()}
    names = [name for asked in options.targets or groups for name in groups.get(asked, [asked])]
    names = names[:: options.every]
    failed = {}
    for name in names:
        for found in fuzz(name, targets[name], options):
            failed[name] = True
            print(f"{found.ending}: {found.call}\n    {found.last_output[:200]}", flush=True)
    counts = f"{progress.calls} calls, of which {progress.successes} did not raise"
    print(f"{len(failed)} of {len(names)} targets failed in {counts}:", *failed)
    sys.exit(bool(failed))


if __name__ == "__main__":
    main()

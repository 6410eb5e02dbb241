"""The program of a LocalCluster's worker: `child.py PARENT_PID REPORT_FD [worker options]`."""

import argparse
import ctypes
import os
import signal
import sys

from tfcffi.cluster import worker
from tfcffi.cluster.local import READY

_PR_SET_PDEATHSIG = 1


def main(parent: str, report: str, *options: str) -> None:
    """Start a worker that the kernel kills with its parent, and tell the parent how that went."""
    failed = ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
    if failed or os.getppid() != int(parent):
        sys.exit(1)
    parser = argparse.ArgumentParser()
    worker.add_arguments(parser)
    with open(int(report), "w", errors="backslashreplace") as pipe:
        try:
            worker.start(parser.parse_args(options))
        except Exception as error:
            pipe.write(f"{type(error).__name__}: {error}".replace("\n", " "))
            sys.exit(1)
        print(READY, file=pipe)
    while True:
        signal.pause()


if __name__ == "__main__":
    main(*sys.argv[1:])

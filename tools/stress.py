"""Run threads over one context, one model and one traced function, checking answers and memory.

python tools/stress.py [--seconds 600] [--threads 8]
"""

import argparse
import os
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

import tfcffi as tfc
from tfcffi import ops

MOST_GROWTH_MIB = 32
WEIGHTS = np.random.default_rng(0).normal(size=(16, 16)).astype(np.float32)


def resident_mib() -> float:
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE") / 2**20


class Shared:
    """What every thread uses at once."""

    def __init__(self, folder: str) -> None:
        self.weights = tfc.Variable(WEIGHTS)
        self.rounds = tfc.Variable(0, "int64")
        self.traced = tfc.function(self.layer)
        served = tfc.function(self.layer, signature=[tfc.Spec((None, 16), tfc.float32)])
        tfc.SavedModel.export(f"{folder}/model", {"serving_default": served})
        self.model = tfc.SavedModel(f"{folder}/model")

    def layer(self, x: tfc.Tensor) -> tfc.Tensor:
        return ops.Tanh(x @ self.weights)

    def one_round(self, random: np.random.Generator) -> None:
        array = random.normal(size=(random.choice([1, 3, 64]), 16)).astype(np.float32)
        x, expected, scale = tfc.tensor(array), np.tanh(array @ WEIGHTS), float(random.random())
        with tfc.GradientTape() as tape:
            total = self.traced(x).sum()
        (served,) = self.model(x=array).values()
        answers = [
            (self.layer(x)[-1, ::2] * scale, expected[-1, ::2] * scale),
            (self.traced(x), expected),
            (served, expected),
            (tape.gradient(total, self.weights), array.T @ (1 - expected**2)),
        ]
        for answer, right in answers:
            if not np.allclose(answer, right, atol=1e-3):
                raise AssertionError(f"Got {answer}, not {right}")
        try:
            x @ np.ones((5, 5), np.float32)
        except tfc.errors.InvalidArgumentError:
            self.rounds.assign_add(1)

    def work(self, seed: int, deadline: float) -> int:
        random, rounds = np.random.default_rng(seed), 0
        while time.monotonic() < deadline:
            self.one_round(random)
            rounds += 1
        return rounds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=600)
    parser.add_argument("--threads", type=int, default=8)
    options = parser.parse_args()
    sizes, rounds = [], 0
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(options.threads) as pool:
        shared = Shared(folder)
        for tenth in range(10):
            seeds = range(tenth * options.threads, (tenth + 1) * options.threads)
            deadlines = [time.monotonic() + options.seconds / 10] * options.threads
            rounds += sum(pool.map(shared.work, seeds, deadlines))
            sizes.append(resident_mib())
            print(f"{rounds:,} rounds, {sizes[-1]:.1f} MiB", flush=True)
    if shared.rounds.item() != rounds:
        raise SystemExit(f"The shared counter reads {shared.rounds.item():,}")
    if sizes[-1] - sizes[2] > MOST_GROWTH_MIB:
        raise SystemExit(f"Memory grew by {sizes[-1] - sizes[2]:.0f} MiB after warming up")


if __name__ == "__main__":
    main()

"""Run threads over shared functions and models, checking their answers and the memory in use.

python tools/stress.py [--seconds 600] [--threads 8] [eager] [load] [engine] [score]
"""

import argparse
import os
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

import tfcffi as tfc
from tfcffi import ops

WORKLOADS = ["eager", "load", "engine", "score"]
WARM_UP_ROUNDS = 3000  # The caches of kernels and compiled shapes fill during these.
MOST_GROWTH_MIB = 32
REOPEN_CHANCE = 0.02
WEIGHTS = np.random.default_rng(0).normal(size=(16, 16)).astype(np.float32)


def resident_mib() -> float:
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE") / 2**20


def require_close(answer: Any, right: Any) -> None:
    np.testing.assert_allclose(answer, right, rtol=1e-3, atol=1e-3)


class Shared:
    """What every thread uses at once. Each workload takes random rows and their right result."""

    def __init__(self, folder: str, workloads: list[str]) -> None:
        self.workloads = [getattr(self, name) for name in workloads]
        self.weights = tfc.Variable(WEIGHTS)
        self.rounds = tfc.Variable(0, "int64")
        self.traced = tfc.function(self.layer)
        self.path, self.cache = f"{folder}/model", f"{folder}/cache"
        table = ops.MutableHashTableV2(tfc.string, tfc.float32)
        ops.LookupTableInsertV2(table, ["double"], [2.0])

        def mixed(x: tfc.Tensor, word: tfc.Tensor) -> dict[str, tfc.Tensor]:
            """The lookup stays on the runtime, and the convolution is a region inside the graph."""
            y = ops.Tanh(tfc.nn.conv(x[:, None, None], self.weights[None, None]))[:, 0, 0]
            return {"y": y * ops.LookupTableFindV2(table, word, 1.0)[:, None]}

        rows, words = tfc.Spec((None, 16)), tfc.Spec((None,), tfc.string)
        signatures = {
            "serving_default": tfc.function(lambda x: {"y": self.layer(x)}, signature=[rows]),
            "mixed": tfc.function(mixed, signature=[rows, words]),
        }
        tfc.SavedModel.export(self.path, signatures)
        self.model = tfc.SavedModel(self.path)
        self.optimized = tfc.SavedModel(self.path, optimize=True)
        self.loaded = tfc.load(self.path)

    def layer(self, x: tfc.Tensor) -> tfc.Tensor:
        return ops.Tanh(x @ self.weights)

    def eager(self, array: np.ndarray, expected: np.ndarray, random: np.random.Generator) -> None:
        x, scale = tfc.tensor(array), float(random.random())
        with tfc.GradientTape() as tape:
            total = self.traced(x).sum()
        require_close(self.layer(x)[-1, ::2] * scale, expected[-1, ::2] * scale)
        require_close(self.traced(x), expected)
        require_close(self.model(x=array)["y"], expected)
        require_close(tape.gradient(total, self.weights), array.T @ (1 - expected**2))

    def load(self, array: np.ndarray, expected: np.ndarray, random: np.random.Generator) -> None:
        net = tfc.load(self.path) if random.random() < REOPEN_CHANCE else self.loaded
        with tfc.GradientTape() as tape:
            y = net.signatures["mixed"](x=array, word=["double"] * len(array))["y"]
        require_close(y, 2 * expected)
        require_close(tape.gradient(y, net.variables[0]), 2 * array.T @ (1 - expected**2))

    def engine(self, array: np.ndarray, expected: np.ndarray, random: np.random.Generator) -> None:
        model = self.optimized
        if random.random() < REOPEN_CHANCE:
            model = tfc.SavedModel(self.path, optimize=True, cache=self.cache)
        if random.random() < 0.1:  # Such a call falls back to the runtime.
            array[0, 0], expected[0] = np.nan, np.nan
        require_close(model(x=array)["y"], expected)
        words = ["double"] * len(array)
        require_close(model.signatures["mixed"](x=array, word=words)["y"], 2 * expected)

    def score(self, array: np.ndarray, expected: np.ndarray, random: np.random.Generator) -> None:
        model = self.optimized if random.random() < 0.5 else self.model
        table = pa.table({"id": range(len(array)), "x": array.tolist()})
        scores = model.score(table, keep="id", batch_size=int(random.integers(1, 65)))
        require_close(scores["id"], table["id"])
        require_close(scores["y"].to_pylist(), expected)

    def one_round(self, random: np.random.Generator) -> None:
        count = random.choice([1, 3, 64, random.integers(1, 64)])
        for workload in self.workloads:
            array = random.normal(size=(count, 16)).astype(np.float32)
            workload(array, np.tanh(array @ WEIGHTS), random)
        try:
            self.weights @ np.ones((5, 5), np.float32)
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
    parser.add_argument("workloads", nargs="*", default=WORKLOADS, help="by default, all")
    parser.add_argument("--seconds", type=float, default=600)
    parser.add_argument("--threads", type=int, default=8)
    options = parser.parse_args()
    warm_sizes, rounds = [], 0
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(options.threads) as pool:
        shared = Shared(folder, options.workloads)
        for tenth in range(10):
            seeds = range(tenth * options.threads, (tenth + 1) * options.threads)
            deadlines = [time.monotonic() + options.seconds / 10] * options.threads
            rounds += sum(pool.map(shared.work, seeds, deadlines))
            size = resident_mib()
            if tenth >= 2 and rounds >= WARM_UP_ROUNDS:
                warm_sizes.append(size)
            print(f"{rounds:,} rounds, {size:.1f} MiB", flush=True)
    if shared.rounds.item() != rounds:
        raise SystemExit(f"The shared counter reads {shared.rounds.item():,}")
    if len(warm_sizes) < 2:
        print("The answers were right, but the run was too short to judge its memory.")
    elif (growth := warm_sizes[-1] - warm_sizes[0]) > MOST_GROWTH_MIB:
        raise SystemExit(f"Memory grew by {growth:.0f} MiB after warming up")


if __name__ == "__main__":
    main()

"""Time whole models in TensorFlow, ONNX Runtime, OpenVINO and tfcffi, and print Markdown tables.

    python benchmarks/whole_models.py FOLDER
    python benchmarks/whole_models.py FOLDER --models wide --measures batch1

Models are built and converted to ONNX once, and kept in FOLDER. Each engine runs in a process of
its own, without a network and with its usage reporting off. Every answer is compared with
TensorFlow's. Ratios above 1 mean that tfcffi with `optimize=True` is ahead. The row
"Four large models" is the geometric mean of the first four.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

from harness import Table, markdown

HERE = Path(__file__).parent
LARGE = {
    "mobilenet": "MobileNetV2",
    "efficientnet": "EfficientNetB0",
    "resnet": "ResNet50",
    "encoder": "Encoder, 6 layers",
}
CORE = LARGE | {
    "lstm": "Two LSTM layers",
    "mlp": "Small MLP",
    "tabular": "tf.Example in, the small MLP behind",
    "text": "Text in, three Conv1D layers behind",
}
WIDE = {
    "mobilenet_v3": "MobileNetV3Large",
    "densenet": "DenseNet121",
    "convnext": "ConvNeXtTiny",
    "unet": "U-Net",
    "bigru": "Two bidirectional GRUs",
    "audio": "Conv1D on raw audio",
    "detector": "Detector with NMS",
    "minilm": "all-MiniLM-L6-v2",
    "timm_resnet": "resnet50.a1_in1k",
}
MODELS = CORE | WIDE
ENGINES = {
    "tensorflow": "TensorFlow",
    "onnxruntime": "ONNX Runtime",
    "openvino": "OpenVINO",
    "default": "tfcffi",
    "runtime": '`engine="tensorflow"`',
    "optimized": "`optimize=True`",
    "cached": "`cache=`",
}
MEASURES = {
    "batch1": "Latency at batch 1 (ms)",
    "batch32": "Latency at batch 32 (ms)",
    "threads": "Calls a second from eight threads",
    "start": "Process start to first prediction (s)",
    "memory": "Peak memory by then (MiB)",
}
AT_START = ("start", "memory")
WITH_BFLOAT16 = ("openvino", "optimized")
# The largest difference from TensorFlow that passes without a note, over its largest output.
TOLERANCES = {"": 1e-3, "-bfloat16": 0.1}
ENVIRONMENT = os.environ | {"ORT_DISABLE_TELEMETRY": "1", "TF_CPP_MIN_LOG_LEVEL": "3"}

AGAINST = ("vs TensorFlow", "vs ONNX Runtime", "vs OpenVINO", "vs the better peer")

Figures = dict[str, float]
Results = dict[tuple[str, str], dict[str, Figures]]
"""For each model and precision, the figures of each engine."""


def run_offline(*arguments: object) -> subprocess.CompletedProcess[str]:
    command = ["unshare", "-r", "-n", sys.executable, HERE / "whole_models_engine.py", *arguments]
    return subprocess.run([*map(str, command)], env=ENVIRONMENT, capture_output=True, text=True)


def failure(process: subprocess.CompletedProcess[str]) -> str:
    lines = process.stderr.strip().splitlines() or [f"exit status {process.returncode}"]
    return next((line for line in reversed(lines) if "Error" in line), lines[-1])[:200]


def prepare(folder: Path, notes: list[str]) -> None:
    """Build a model and convert it, unless an earlier run has."""
    if not (folder / "batch32.pickle").exists():
        command = [sys.executable, HERE / "whole_models_build.py", folder.parent, folder.name]
        subprocess.run(command, env=ENVIRONMENT, stdout=sys.stderr, check=True)
    refusal = folder / "no_onnx.txt"
    if not (folder / "model.onnx").exists() and not refusal.exists():
        process = run_offline("convert", folder)
        if process.returncode:
            refusal.write_text(failure(process))
    if refusal.exists():
        notes.append(f"{MODELS[folder.name]}: tf2onnx failed with `{refusal.read_text()}`")


def measure(
    folder: Path, engine: str, precision: str, measures: list[str], notes: list[str]
) -> Figures:
    """Return an engine's figures, which are empty if it cannot run the model."""
    if engine == "cached":
        measures = [name for name in measures if name in AT_START]
    if precision:
        measures = [name for name in measures if name not in AT_START]
    if not measures or (engine == "onnxruntime" and not (folder / "model.onnx").exists()):
        return {}
    if engine == "cached":
        run_offline(engine, folder, 0)
    process = run_offline(engine + precision, folder, time.time(), *measures)
    subject = f"{MODELS[folder.name]}, {ENGINES[engine]}{precision.replace('-', ', ')}"
    if process.returncode:
        notes.append(f"{subject}: failed with `{failure(process)}`")
        return {}
    figures = json.loads(process.stdout.splitlines()[-1])
    print(f"{subject}: {figures}", file=sys.stderr, flush=True)
    if figures["error"] > TOLERANCES[precision]:
        notes.append(f"{subject}: differs from TensorFlow by {figures['error']:.1g} of the output")
    return {name: figures[name] for name in measures}


def ratios(name: str, row: dict[str, Figures]) -> list[float | None]:
    """Return how far ahead tfcffi is of each peer, and of the better of the last two."""
    costs = {engine: figures[name] for engine, figures in row.items() if name in figures}
    if name == "threads":
        costs = {engine: 1 / rate for engine, rate in costs.items()}
    peers = [costs.get(engine) for engine in ("tensorflow", "onnxruntime", "openvino")]
    best = min(filter(None, peers[1:]), default=None)
    ours = costs.get("optimized")
    return [cost / ours if cost and ours else None for cost in [*peers, best]]


def table(name: str, results: Results) -> Table:
    """Return one measure of every model, with the geometric means of the large ones."""

    def format_figure(value: float | None) -> str:
        return "" if value is None else f"{value:,.0f}" if value >= 100 else f"{value:.3g}"

    def format_ratios(values: list[float | None]) -> dict[str, str]:
        return {
            column: f"{value:.2f}x" if value else ""
            for column, value in zip(AGAINST, values, strict=True)
        }

    engines = [e for e in ENGINES if any(name in row.get(e, ()) for row in results.values())]
    rows = {}
    for precision in [""] if name in AT_START else TOLERANCES:
        suffix = precision.replace("-", ", ")
        chosen = {model: row for (model, each), row in results.items() if each == precision}
        for model, row in chosen.items():
            figures = {ENGINES[e]: format_figure(row.get(e, {}).get(name)) for e in engines}
            rows[MODELS[model] + suffix] = figures | format_ratios(ratios(name, row))
        if LARGE.keys() <= chosen.keys():
            columns = zip(*(ratios(name, chosen[model]) for model in LARGE), strict=True)
            means = [statistics.geometric_mean(each) if all(each) else None for each in columns]
            rows[f"Four large models{suffix}"] = format_ratios(means)
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    groups = {"core": CORE, "wide": WIDE, "all": MODELS}
    usual_engines = [engine for engine in ENGINES if engine != "runtime"]
    parser.add_argument("folder", type=Path, help="where the models are kept")
    parser.add_argument("--models", nargs="+", choices=[*groups, *MODELS], default=["core"])
    parser.add_argument("--measures", nargs="*", choices=MEASURES, default=list(MEASURES))
    parser.add_argument("--engines", nargs="+", choices=ENGINES, default=usual_engines)
    parser.add_argument("--no-bfloat16", action="store_true", help="leave out the bfloat16 rows")
    parser.add_argument("--record", type=Path, help="also append each row to this JSON Lines file")
    arguments = parser.parse_args()
    subprocess.run(["unshare", "-r", "-n", "true"], check=True)

    rows, notes = {}, []
    for model in [model for name in arguments.models for model in groups.get(name, [name])]:
        folder = arguments.folder / model
        prepare(folder, notes)
        rows[model, ""] = row = {
            engine: measure(folder, engine, "", arguments.measures, notes)
            for engine in arguments.engines
        }
        if not arguments.no_bfloat16 and model not in ("lstm", "bigru", "mlp", "tabular"):
            rows[model, "-bfloat16"] = {
                e: row[e] for e in row if e in ("tensorflow", "onnxruntime")
            }
            for engine in filter(row.__contains__, WITH_BFLOAT16):
                figures = measure(folder, engine, "-bfloat16", arguments.measures, notes)
                rows[model, "-bfloat16"][engine] = figures
    if arguments.record:
        with arguments.record.open("a") as file:
            for (model, precision), row in rows.items():
                print(
                    json.dumps({"model": model, "precision": precision, "engines": row}), file=file
                )
    for name in arguments.measures:
        print(f"\n### {MEASURES[name]}\n\n{markdown('Model', table(name, rows))}")
    if any(precision for _, precision in rows):
        notes.append("In the bfloat16 rows, TensorFlow and ONNX Runtime still compute in float32.")
    print("", *(f"- {note}" for note in notes), sep="\n")


if __name__ == "__main__":
    main()

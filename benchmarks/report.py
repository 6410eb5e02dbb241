"""Put recorded figures into docs/performance.md, and draw docs/whole-models.svg.

    python benchmarks/report.py FILE

FILE holds what `run.py` and `whole_models.py` wrote with `--record`. If it has a row twice, the
later one counts. The page itself chooses what is published. A comment such as
`<!-- figures: batch1 -->` says which figures the table below it holds: `calls`, or one of the
measures of whole models. The first cell of a row names its case, and the headings name the columns.
Columns with other headings are left alone.
"""

import json
import re
import sys
from pathlib import Path

import matplotlib.pyplot as plt
import run
import whole_models
from harness import Row, Table, markdown_row

DOCS = Path(__file__).parent.parent / "docs"
MARKED_TABLE = re.compile(r"(<!-- figures: (\w+) -->\n\n)((?:\|.*\n)+)")
CHARTED_MODELS = (*whole_models.LARGE, "lstm", "mlp")
CHARTED_ENGINES = {
    "tensorflow": "TensorFlow",
    "onnxruntime": "ONNX Runtime",
    "openvino": "OpenVINO",
    "optimized": "tfcffi",
}
# The chart has no background, and each of these colours reads on both white and near black.
TEXT, PEER, OURS = "#757d87", "#8c959f", "#2f7fe8"


def draw(results: whole_models.Results) -> None:
    """Draw the latency of each model at batch 1, in a panel with a scale of its own."""
    plt.rcParams.update(
        {"svg.fonttype": "none", "svg.hashsalt": "tfcffi", "font.size": 11, "text.color": TEXT}
    )
    figure, panels = plt.subplots(2, 3, figsize=(9, 3.9), sharey=True, layout="constrained")
    figure.get_layout_engine().set(hspace=0.08)
    for model, axes in zip(CHARTED_MODELS, panels.flat, strict=True):
        times = [results[model, ""][engine]["batch1"] / 1000 for engine in CHARTED_ENGINES]
        bars = axes.barh(list(CHARTED_ENGINES.values()), times, 0.7, color=[PEER] * 3 + [OURS])
        labels = axes.bar_label(bars, [run.amount(time, "s") for time in times], padding=4)
        labels[-1].set(color=OURS, weight="bold")
        axes.set_title(whole_models.MODELS[model], loc="left", size=12, weight="bold")
        axes.set(xlim=(0, 1.5 * max(times)), ylim=(3.5, -0.5), xticks=[], frame_on=False)
        axes.tick_params(length=0, labelcolor=TEXT)
    for axes in panels[:, 0]:
        axes.get_yticklabels()[-1].set(color=OURS, weight="bold")
    figure.supxlabel(
        "Time of one prediction at batch 1, in float32 on two cores. Shorter is better.\n"
        "tfcffi has optimize=True, which runs the dense parts of a model on OpenVINO.",
        size=10.5,
    )
    figure.savefig(DOCS / "whole-models.svg", transparent=True, metadata={"Date": None})


def refresh(text: str, figures: Table) -> str:
    """Return a Markdown table with new figures, and name each row that has none."""
    head, rule, *body = ([c.strip() for c in line.split("|")[1:-1]] for line in text.splitlines())
    for cells in body:
        if cells[0] in figures:
            cells[:] = map(figures[cells[0]].get, head, cells)
        else:
            print(f"Not recorded, so left as it was: {cells[0]}", file=sys.stderr)
    return "".join(markdown_row(cells) + "\n" for cells in (head, rule, *body))


def main(record: Path) -> None:
    calls, results = {}, {}
    for entry in map(json.loads, record.read_text().splitlines()):
        if "engines" in entry:
            results[entry["model"], entry["precision"]] = entry["engines"]
        elif "theirs" in entry:
            calls[entry["case"]] = run.cells(Row(*map(entry.get, Row._fields)))
    tables = {name: whole_models.table(name, results) for name in whole_models.MEASURES}
    tables["calls"] = calls
    page = DOCS / "performance.md"
    page.write_text(
        MARKED_TABLE.sub(lambda m: m[1] + refresh(m[3], tables[m[2]]), page.read_text())
    )
    if results:
        draw(results)


if __name__ == "__main__":
    main(Path(sys.argv[1]))

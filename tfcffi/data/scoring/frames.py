"""Scores a table that is in memory. This is `SavedModel.score`."""

import sys
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from tfcffi.data.features import parsed_features
from tfcffi.data.scoring.cells import NumberFormat
from tfcffi.data.scoring.columns import Header
from tfcffi.data.scoring.inputs import InputBuilder
from tfcffi.data.scoring.rows import Rows
from tfcffi.data.scoring.scorer import Scorer
from tfcffi.errors import DTypeError
from tfcffi.models.saved_model import SavedModel

_SOURCE = "The table"


def score(
    model: SavedModel,
    signature_key: str | None,
    table: Any,
    *,
    batch_size: int | None,
    keep: str | Iterable[str],
    columns: Mapping[str, str | Iterable[str]] | None,
    missing: float | None,
    pixel_range: tuple[float, float],
    fetch: str | Iterable[str],
) -> Any:
    """Score a DataFrame or an Arrow table, and return one of the same kind."""
    if np.shape(pixel_range) != (2,):
        raise DTypeError(f"`pixel_range` is a pair of numbers (black, white), got {pixel_range!r}")
    signature = (
        model.default_signature if signature_key is None else model.signatures[signature_key]
    )
    builder = InputBuilder(
        signature,
        parsed_features(model, signature),
        {key: _as_names(names) for key, names in (columns or {}).items()},
        _as_names(keep),
        NumberFormat(missing),
        (float(pixel_range[0]), float(pixel_range[1])),
    )
    scorer = Scorer(builder, batch_size, _as_names(fetch))
    if isinstance(table, getattr(sys.modules.get("pandas"), "DataFrame", ())):
        return _score_frame(scorer, builder, table)
    if not isinstance(table, pa.Table | pa.RecordBatch):
        raise DTypeError(
            f"Expected a pandas DataFrame or an Arrow table, got {type(table).__name__}. "
            "`pyarrow.table` converts other tables, and `tfcffi score` reads files"
        )
    scores = _score_rows(scorer, _as_rows(pa.table(table)))
    if isinstance(table, pa.Table):
        return scores
    return pa.record_batch([c.combine_chunks() for c in scores.columns], schema=scores.schema)


def _as_names(names: str | Iterable[str]) -> list[str]:
    return [names] if isinstance(names, str) else [*map(str, names)]


def _as_rows(table: pa.Table) -> Rows:
    payload = table.column_names[0] if table.num_columns == 1 else None
    return Rows(table, _SOURCE, range(len(table)), payload)


def _score_rows(scorer: Scorer, rows: Rows) -> pa.Table:
    return pa.concat_tables(scorer.score([rows]), promote_options="permissive")


def _score_frame(scorer: Scorer, builder: InputBuilder, frame: Any) -> Any:
    """Only the model's columns go through Arrow, so that the kept ones come back as they were."""
    names = [*map(str, frame.columns)]
    arrays = [pa.nulls(len(frame))] * len(names)
    header = Header(names, _SOURCE)
    wanted = {n for name in builder.input_columns() for n in header.find(name)}
    for position in wanted if len(names) > 1 else range(len(names)):
        series = frame.iloc[:, position]
        try:
            arrays[position] = pa.array(series)
        except (pa.ArrowException, OverflowError):  # Mixed cells are judged one by one, as text.
            arrays[position] = pa.array(series.map(_as_text, na_action="ignore"))
    rows = _as_rows(pa.table(arrays, names))
    kept = scorer.bind(rows).kept
    result = frame.iloc[:, list(kept.values())].copy()
    scores = _score_rows(scorer, rows).drop_columns(list(kept)).to_pandas()
    if any(label in scores for label in result):
        labels = zip(result.columns, kept, strict=True)
        result.columns = [name if label in scores else label for label, name in labels]
    for key in scores:
        result[key] = scores[key].array
    return result


def _as_text(cell: Any) -> str:
    return str(cell.tolist() if hasattr(cell, "tolist") else cell)

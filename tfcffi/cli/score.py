"""`tfcffi score`, which runs a model on every row of tables, or every file of folders."""

import argparse
import codecs
import contextlib
import sys
from collections.abc import Iterable, Iterator
from typing import Any

from tfcffi.cli import model_options
from tfcffi.errors import InvalidArgumentError
from tfcffi.installation import require
from tfcffi.models.paths import as_text, error_context

_OUTPUT_FORMATS = "csv", "tsv", "jsonl", "parquet"
_INPUT_FORMATS = *_OUTPUT_FORMATS, "tfrecord", "lines"


def _names(text: str) -> list[str]:
    return text.split(",")


def _mapping(text: str) -> tuple[str, list[str]]:
    key, equals, names = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"expected INPUT=COLUMN, got {text!r}")
    return key, _names(names)


def _delimiter(text: str) -> str:
    text = "\t" if text in ("tab", "\\t") else text
    if len(text) != 1 or not text.isascii() or text in '"\r\n':
        raise argparse.ArgumentTypeError(f"expected one character or `tab`, got {text!r}")
    return text


def _encoding(text: str) -> str:
    try:
        return codecs.lookup(text).name
    except LookupError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("path", metavar="MODEL", help="a model; run only those that you trust")
    add(
        "inputs",
        nargs="+",
        metavar="INPUT",
        help="a file, folder, glob pattern or fsspec URL, or - for standard input",
    )
    add("-o", "--output", default="-", help="a .csv, .tsv, .jsonl or .parquet file to write")
    add(
        "--keep",
        action="extend",
        type=_names,
        default=[],
        metavar="COLUMN",
        help="copy this column to the output; * matches any text",
    )
    add(
        "--column",
        action="append",
        type=_mapping,
        default=[],
        metavar="INPUT=COLUMN,...",
        help="feed an input from this column, or from several as a vector; * matches any text",
    )
    add("--fetch", action="append", default=[], metavar="NAME", help="an output; by default, all")
    add("--batch-size", type=int, metavar="N", help="the most rows in one call")
    add("--bad-rows", metavar="FILE.jsonl", help="write rows that fail to this file, and go on")
    add("--missing", type=float, metavar="NUMBER", help="the value of an empty numeric cell")
    add("--decimal-comma", action="store_true", help="read 1,5 as 1.5")
    add(
        "--pixel-range",
        nargs=2,
        type=float,
        default=(0.0, 255.0),
        metavar=("BLACK", "WHITE"),
        help="the values that the model expects of pixels; by default, 0 and 255",
    )
    add(
        "--format",
        choices=[*_INPUT_FORMATS, *(f"{name}.gz" for name in _INPUT_FORMATS), "files"],
        metavar="FORMAT",
        help=f"the format of the input, if its name does not show it: {', '.join(_INPUT_FORMATS)}, "
        "any of those with .gz, or files for one row for each file",
    )
    add("--output-format", choices=_OUTPUT_FORMATS, help="by default, by its name, or else csv")
    add("--encoding", type=_encoding, help="the encoding of text that is not Unicode")
    add("--delimiter", type=_delimiter, help="by default, the one that the header has")
    add("--header", type=_names, default=[], metavar="COLUMN,...", help="for a file without one")
    model_options.add_call_arguments(parser)


def score(arguments: argparse.Namespace) -> None:
    # These need the extra `tables`, which `--help` should not.
    from tfcffi.data.features import parsed_features
    from tfcffi.data.scoring import cells, rows, sources, writers
    from tfcffi.data.scoring.inputs import InputBuilder
    from tfcffi.data.scoring.scorer import Scorer

    named_format = "csv" if arguments.output == "-" else sources.format_of(arguments.output) or ""
    output_format = arguments.output_format or named_format.removesuffix(".gz")
    if output_format not in _OUTPUT_FORMATS:
        raise InvalidArgumentError(
            f"{arguments.output} must end in .csv, .tsv, .jsonl or .parquet, or else pass "
            "--output-format"
        )
    outputs = [
        sources.output_identity(path) for path in (arguments.output, arguments.bad_rows) if path
    ]
    if len(set(outputs)) < len(outputs):
        raise InvalidArgumentError("--bad-rows needs a file of its own")
    files = [
        file
        for argument in arguments.inputs
        for file in sources.find_files(argument, arguments.format, outputs)
    ]
    # Loading now keeps an error in the model from being blamed on a row.
    model = model_options.open_model(as_text(arguments.path), arguments, lazy=False)
    signature = model_options.choose_signature(model, arguments)
    builder = InputBuilder(
        signature,
        parsed_features(model, signature),
        dict(arguments.column),
        arguments.keep,
        cells.NumberFormat(arguments.missing, arguments.decimal_comma),
        tuple(arguments.pixel_range),
    )
    with contextlib.ExitStack() as log, contextlib.ExitStack() as stack:
        bad_rows = None
        if arguments.bad_rows:
            bad_rows = writers.BadRowLog(log.enter_context(writers.open_output(arguments.bad_rows)))
        on_bad_row: rows.BadRowHandler = bad_rows.write if bad_rows else rows.refuse
        scorer = Scorer(builder, arguments.batch_size, arguments.fetch, on_bad_row)
        wanted = [*arguments.keep, *builder.input_columns()]
        takes_whole_records = builder.features and not builder.columns
        reader = sources.Reader(
            wanted,
            arguments.keep if takes_whole_records else wanted,
            arguments.keep,
            on_bad_row,
            arguments.encoding,
            arguments.delimiter,
            arguments.header,
        )
        output = stack.enter_context(writers.open_output(arguments.output))
        chunks = stack.enter_context(contextlib.closing(reader.read(files)))
        tables: Iterable[Any] = stack.enter_context(contextlib.closing(scorer.score(chunks)))
        if sys.stderr.isatty() and not (arguments.output == "-" and sys.stdout.isatty()):
            total = len(files) if all(file.format == "files" for file in files) else None
            bar = require("tqdm", "tables").tqdm(total=total, unit=" rows", leave=False)
            tables = _counted(tables, stack.enter_context(bar))
        if not writers.write_tables(tables, output, output_format) and bad_rows and bad_rows.first:
            log.close()  # The log is complete, so it is kept although the command fails.
            with error_context("Every row is bad"):
                rows.refuse(bad_rows.first)
    if bad_rows and bad_rows.count:
        print(f"tfcffi: bad rows in {arguments.bad_rows}: {bad_rows.count}", file=sys.stderr)


def _counted(tables: Iterable[Any], bar: Any) -> Iterator[Any]:
    for table in tables:
        bar.update(len(table))
        yield table

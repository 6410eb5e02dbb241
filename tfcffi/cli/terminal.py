"""Text for people to read."""

from collections.abc import Iterable, Sequence


def printable(text: object) -> str:
    """Text from a file, with the characters that a terminal would obey spelled out."""
    return "".join(each if each.isprintable() else repr(each)[1:-1] for each in str(text))


def shape_text(shape: Sequence[int | None] | None) -> str:
    """A shape such as [?, 3]."""
    if shape is None:
        return "unknown rank"
    return f"[{', '.join('?' if size is None else str(size) for size in shape)}]"


def print_table(rows: Iterable[Sequence[object]], indent: int = 2) -> None:
    """Print rows in aligned columns."""
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        print(" " * indent + "  ".join(map(str.ljust, row, widths)).rstrip())

"""Write docs/coverage.md: for each C function in headers/, what wraps it or why nothing does.

The wrapped ones are found in the source. coverage_groups.py accounts for the rest.
"""

import ast
import collections
import fnmatch
import functools
import json
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from coverage_groups import DONE_BY, RAW_ONLY

import tfcffi

ROOT = Path(__file__).resolve().parent.parent
PAGE = ROOT / "docs" / "coverage.md"
MAIN_HEADERS = ("c_api.h", "c_api_experimental.h", "eager/c_api.h", "eager/c_api_experimental.h")
LEAST_SHARE = 0.85

INTRODUCTION = """\
# Coverage of the C API

`python tools/coverage.py` writes this page from `headers/` and the source. Every function below can
be called through `tfcffi.capi.lib`. Beyond that, each is one of:

- **wrapped**: tfcffi calls it, in the place named.
- **job done**: tfcffi never calls it, but the wrapper named does what it is for by other calls.
- **raw only**: nothing but `lib` has it, for the reason given.
"""


class Header(NamedTuple):
    """A header's functions: the wrapped ones by caller, and the others by their group's row."""

    wrapped: dict[str, list[str]]
    done: dict[tuple[str, ...], list[str]]
    raw: dict[tuple[str, ...], list[str]]

    def counts(self) -> list[int]:
        return [len(self.wrapped), *(sum(map(len, each.values())) for each in self[1:])]


def python_uses(path: Path) -> Iterator[tuple[str, str]]:
    """Each name that a module takes from `lib`, as a pattern, and the definition that takes it."""
    module = ".".join(path.relative_to(ROOT / "tfcffi").with_suffix("").parts)
    for statement in ast.parse(path.read_bytes()).body:
        name = getattr(statement, "name", "_")
        user = module if name.startswith("_") else f"{module}.{name}"
        for node in ast.walk(statement):
            match node:
                case ast.Attribute(value=ast.Name(id="lib" | "native"), attr=function):
                    yield function, user
                case ast.Call(
                    func=ast.Name(id="getattr"), args=[ast.Name(id="lib"), ast.JoinedStr(parts)]
                ):
                    # The metrics' names are put together at run time, and end in their arity.
                    pieces = (
                        each.value if isinstance(each, ast.Constant) else "*" for each in parts
                    )
                    yield "".join(pieces) + "[0-9]", user


def shim_uses(path: Path) -> Iterator[tuple[str, str]]:
    code = re.sub(r'/\*.*?\*/|"(?:[^"\\]|\\.)*"', "", path.read_text(), flags=re.DOTALL)
    for function in re.findall(r"\b(\w+)\(", code):
        yield function, f"shim/{path.name}"


def callers(functions: list[str]) -> dict[str, set[str]]:
    package = ROOT / "tfcffi"
    uses = [use for path in package.rglob("*.py") for use in python_uses(path)]
    uses += [use for path in package.glob("capi/shim/*.c") for use in shim_uses(path)]
    found = collections.defaultdict(set)
    for pattern, user in uses:
        for function in fnmatch.filter(functions, pattern) if "*" in pattern else [pattern]:
            found[function].add(user)
    return found


def group_of(function: str, groups: list[tuple[str, ...]]) -> tuple[str, ...] | None:
    for patterns, *row in groups:
        if any(fnmatch.fnmatchcase(function, pattern) for pattern in patterns.split()):
            return tuple(row)
    return None


def check_groups(functions: list[str]) -> Iterator[str]:
    for patterns, *_ in DONE_BY + RAW_ONLY:
        for pattern in patterns.split():
            if not fnmatch.filter(functions, pattern):
                yield f"{pattern} matches no function in headers/"
    for _, wrapper, _ in DONE_BY:
        try:
            functools.reduce(getattr, wrapper.split("."), tfcffi)
        except (AttributeError, ImportError):
            yield f"tfcffi.{wrapper} does not exist"


def survey() -> dict[str, Header]:
    """Sort every declared function. Exits if coverage_groups.py is out of date."""
    index = json.loads((ROOT / "headers" / "index.json").read_text())["headers"]
    functions = [function for declared in index.values() for function in declared]
    used, problems = callers(functions), list(check_groups(functions))
    headers = {name: Header({}, {}, {}) for name in (*MAIN_HEADERS, *sorted(index)) if index[name]}
    for name, header in headers.items():
        for function in index[name]:
            if function in used:
                header.wrapped[function] = sorted(used[function])
            elif row := group_of(function, DONE_BY):
                header.done.setdefault(row, []).append(function)
            elif row := group_of(function, RAW_ONLY):
                header.raw.setdefault(row, []).append(function)
            else:
                problems.append(f"{function} is neither wrapped nor in a group")
    if problems:
        sys.exit("\n".join(["Update tools/coverage_groups.py:", *problems]))
    return headers


def main_counts(headers: dict[str, Header]) -> list[int]:
    return [sum(each) for each in zip(*(headers[n].counts() for n in MAIN_HEADERS), strict=True)]


def share(counts: list[int]) -> float:
    return sum(counts[:2]) / sum(counts)


def table(titles: list[str], rows: list[list[object]]) -> Iterator[str]:
    if rows:
        yield ""
        for row in [titles, ["---"] * len(titles), *rows]:
            yield f"| {' | '.join(map(str, row))} |"


def code(names: list[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def page(headers: dict[str, Header]) -> Iterator[str]:
    yield INTRODUCTION.rstrip()
    totals = [(f"`{name}`", header.counts()) for name, header in headers.items()]
    totals.insert(len(MAIN_HEADERS), ("**The four above**", main_counts(headers)))
    yield from table(
        ["Header", "Functions", "Wrapped", "Job done", "Raw only", "Wrapped or job done"],
        [[name, sum(counts), *counts, f"{share(counts):.1%}"] for name, counts in totals],
    )
    for name, header in headers.items():
        yield f"\n## {name}"
        by_callers = collections.defaultdict(list)
        for function, users in header.wrapped.items():
            by_callers[code(users)].append(function)
        yield from table(
            ["Wrapped", "In"], [[code(names), users] for users, names in sorted(by_callers.items())]
        )
        yield from table(
            ["Job done", "By", "How"],
            [[code(names), f"`tfc.{by}`", how] for (by, how), names in header.done.items()],
        )
        yield from table(
            ["Raw only", "Why"], [[code(names), why] for (why,), names in header.raw.items()]
        )


def main() -> None:
    """With --check, fail if the page is out of date instead of writing it."""
    headers = survey()
    text = "\n".join(page(headers)) + "\n"
    if "--check" not in sys.argv:
        PAGE.write_text(text)
    elif PAGE.read_text() != text:
        sys.exit("docs/coverage.md is out of date; run `python tools/coverage.py`")
    reached = share(main_counts(headers))
    print(f"{reached:.1%} of the four main headers is wrapped or has its job done")
    if reached < LEAST_SHARE:
        sys.exit(f"That is below {LEAST_SHARE:.0%}")


if __name__ == "__main__":
    main()

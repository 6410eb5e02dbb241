"""Each guard refuses the call that would abort, and lets the valid one beside it through."""

import json
import re

import pytest
from assumed_calls import CALLS, EAGER_CALLS
from support import ROOT, run_python

from tfcffi import ops
from tfcffi.dispatch import assumptions

SCRIPT = """
    import functools, json
    from fuzzing import ops as fuzzing
    from fuzzing.ops import function

    c = tfc.tensor
    f = lambda *shape: c(np.ones(shape, "f4"))
    i = lambda *values: c(np.int32(values))
    q = lambda *values: c(np.int64(values))
    variable = lambda *shape: tfc.Variable(f(*shape)).handle
    numbers = lambda: ops.RangeDataset(0, 3, 1, ["int64"], [()])
    texts = lambda: ops.TensorDataset([[""]], [(1,)])
    ragged = lambda: ops.RaggedTensorToVariant([q(0, 1, 2)], f(2), True)
    identity = lambda: ops.DenseToCSRSparseMatrix(f(2, 2), np.int64([[0, 0], [1, 1]]))
    items = lambda: ops.TensorListReserve(-1, 2, "float32")
    add = lambda dtype: tfc.function(lambda x, y: x + y).concrete(c(0, dtype), c(0, dtype))

    def outcome(source, known):
        name, arguments = source.split("(", 1)
        call = getattr(ops, name)
        if known:
            level = "ranks" if name == "Dequantize" else known  # Its shape function needs one.
            count = len(tfc.Op(name).schema.inputs)
            names = [each for each in call.__code__.co_varnames[count:]]
            def call(*given, op=call, **attrs):
                attrs |= zip(names, given[count:])
                return fuzzing.traced(level, True, op, *given[:count], **attrs)
        try:
            eval(f"call({arguments}")
        except tfc.errors.Error as error:
            return str(error)

    for source, ways in SOURCES.items():
        print(json.dumps([source, [outcome(source, known) for known in ways]]))
"""


def variants(call):
    return [re.sub(r"<([^<]*?)\|(.*?)>", side, call) for side in (r"\1", r"\2")]


@pytest.fixture(scope="module")
def errors():
    """For each call, its error when eager and when traced with no shape or value known."""
    sources = {each: ["", "nothing"] for call in CALLS for each in variants(call)}
    sources |= {each: [""] for call in EAGER_CALLS for each in variants(call)}
    result = run_python(SCRIPT.replace("SOURCES", repr(sources)), cwd=ROOT / "tools")
    return dict(map(json.loads, result.stdout.splitlines()))


@pytest.mark.parametrize("call", CALLS + EAGER_CALLS)
def test_only_the_broken_call_is_refused(errors, call):
    kept, broken = variants(call)
    assert set(errors[kept]) == {None}
    assert all(errors[broken])


def test_every_condition_is_what_refuses_some_call(errors):
    messages = {each.message for name in dir(ops) for each in assumptions.about(name)}
    seen = "\n".join(eager or "" for eager, *_ in errors.values())
    # A valid call of these needs a compiled module or a TFLite interpreter.
    untested = re.compile("^Input |^Sout|^subgraph_key")
    assert [each for each in messages if each not in seen and not untested.search(each)] == []

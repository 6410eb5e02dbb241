"""`help` shows TensorFlow's own description of an op, which nothing else reads."""

import inspect
import pydoc

import pytest
from support import run_python

from tfcffi import ops


def test_help_says_what_an_op_does_and_what_it_takes():
    text = pydoc.plain(pydoc.render_doc(ops.Conv2D))
    assert "Conv2D(input,filter,strides,padding" in "".join(text.split())  # 3.13 wraps it.
    assert "Computes a 2-D convolution" in text and "Inferred from the inputs" in text
    assert "Computes a 2-D convolution" in str(ops.Conv2D.__doc__)


def test_an_op_that_the_wheel_does_not_describe_still_lists_its_arguments():
    assert "Inputs:" in inspect.getdoc(ops._FusedMatMul)


@pytest.mark.slow
def test_the_descriptions_are_those_of_tensorflow(tf):
    for name in sorted(set(dir(tf.raw_ops)) & set(dir(ops)))[::25]:
        theirs = inspect.getdoc(getattr(tf.raw_ops, name))
        assert theirs.startswith("TODO") or inspect.getdoc(getattr(ops, name)).startswith(theirs)


@pytest.mark.slow
def test_the_wheel_is_read_only_for_help_and_never_imported():
    run_python("""
        import inspect, sys
        opened = []
        sys.addaudithook(lambda event, details: event == "open" and opened.append(str(details[0])))
        ops.Relu([1.0])
        assert not any("raw_ops" in path for path in opened)
        assert "rectified linear" in inspect.getdoc(ops.Relu)
        assert any("raw_ops" in path for path in opened) and "tensorflow" not in sys.modules
    """)

import os
import signal

import hypothesis
import pytest

import tfcffi as tfc

# A shell ignores SIGINT in background jobs, and the children that test Ctrl-C would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)

hypothesis.settings.register_profile(
    "quick",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=int(os.environ.get("TFCFFI_EXAMPLES", 40)),
    suppress_health_check=list(hypothesis.HealthCheck),
)
hypothesis.settings.load_profile("quick")


@pytest.fixture
def context():
    """A fresh current context with two CPU devices."""
    with tfc.Context(cpu_devices=2) as fresh:
        yield fresh


@pytest.fixture(params=["sync", "async"])
def either_context(request):
    with tfc.Context(cpu_devices=2, asynchronous=request.param == "async") as fresh:
        yield fresh


@pytest.fixture(scope="session")
def tf():
    """TensorFlow's own Python API, as the reference."""
    import tensorflow

    return tensorflow

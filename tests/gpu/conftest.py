import os

import pytest

import tfcffi as tfc


@pytest.fixture
def gpu():
    """The full name of a GPU in a fresh current context. TFCFFI_TEST_DEVICE names a stand-in."""
    wanted = os.environ.get("TFCFFI_TEST_DEVICE", "GPU:0")
    with tfc.Context(cpu_devices=2) as context:
        names = [each.name for each in context.devices() if each.endswith(f"/device:{wanted}")]
        if not names:
            pytest.skip(f"there is no {wanted}")
        yield names[0]

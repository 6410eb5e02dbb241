import pytest

import tfcffi as tfc


@pytest.fixture(scope="package")
def cluster():
    """Two workers for the tests that leave them running."""
    with tfc.LocalCluster(2) as workers:
        yield workers


@pytest.fixture
def connected(cluster, either_context):
    either_context.connect(cluster)
    return either_context

import os

import pytest
from hypothesis import settings

# Tests run side by side, where thread pools that spin would stall each other.
os.environ.update(OMP_WAIT_POLICY="passive", OPENBLAS_NUM_THREADS="1")

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def own_machine_lock(tmp_path_factory):
    """No test depends on speed, so tests need not wait for each other or for a real run."""
    os.environ["XBENCH_LOCK"] = str(tmp_path_factory.mktemp("lock") / "xbench.lock")

import os

import pytest
from hypothesis import settings

# Tests run side by side, where thread pools that spin would stall each other.
os.environ.update(OMP_WAIT_POLICY="passive", OPENBLAS_NUM_THREADS="1")
# Some tests import the run-times themselves, outside xbench.
os.environ.update(OPENVINO_TELEMETRY_OPTOUT="1", ORT_DISABLE_TELEMETRY="1")
# Or torch.compile first builds a trial program for each of the processor's instruction sets.
os.environ["TORCHINDUCTOR_VEC_ISA_OK"] = "1"

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def own_machine_lock(tmp_path_factory):
    """No test depends on speed, so tests need not wait for each other or for a real run."""
    os.environ["XBENCH_LOCK"] = str(tmp_path_factory.mktemp("lock") / "xbench.lock")


def pytest_collection_modifyitems(items):
    """The manual's tests are the longest. Left to the end, they would run alone."""
    items.sort(key=lambda item: item.path.name != "test_manual.py")

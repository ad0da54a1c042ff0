import os

# Before NumPy loads: the tests' matrices are small, and they run on several processes.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture
def table_from(tmp_path):
    """Read YAML text as a user's file."""
    import stavetool

    def read(text):
        path = tmp_path / "input.yaml"
        path.write_text(text, encoding="utf-8")
        return stavetool.load(path)

    return read

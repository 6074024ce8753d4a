import pytest
from synthetic_data import SweepBuilder


@pytest.fixture
def sweep(tmp_path):
    return SweepBuilder(tmp_path / "sweep")

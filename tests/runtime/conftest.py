import pytest

from .toy import write_toy


@pytest.fixture
def toy(tmp_path):
    return write_toy(tmp_path)

import pytest

from tests.support import ROOT


@pytest.fixture
def data(monkeypatch):
    if not (ROOT / "build/libero/ready").exists():
        pytest.skip("needs `make libero-data`")
    monkeypatch.setenv("CAPGYM_DATA", str(folder := ROOT / "build/libero/data"))
    return folder

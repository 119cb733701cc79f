import pytest

from segshift.models.zoo import NETWORKS
from tests.reporting.runs import Brightness


@pytest.fixture(autouse=True)
def brightness_network(monkeypatch):
    monkeypatch.setitem(NETWORKS, "brightness", Brightness)

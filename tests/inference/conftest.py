import pytest

from segshift.models.storage import save_model
from segshift.models.zoo import NETWORKS
from tests.inference.toys import Toy, toy_model


@pytest.fixture
def run(tmp_path, monkeypatch):
    """A run folder that holds the toy model."""
    monkeypatch.setitem(NETWORKS, "toy", Toy)
    save_model(toy_model(source_values=(7, 8, 30)), tmp_path / "run" / "model.safetensors")
    return tmp_path / "run"

import shutil

import pytest

from segshift.models.zoo import NETWORKS
from tests.methods.toys import SHIFT, Speck, draw_folder


@pytest.fixture(autouse=True)
def speck(monkeypatch):
    monkeypatch.setitem(NETWORKS, "speck", Speck)


@pytest.fixture(scope="session")
def toy(tmp_path_factory):
    """source/, target/ and test/, and the labels/ that a faultless teacher would give."""
    root = tmp_path_factory.mktemp("toy")
    draw_folder(root / "source", seed=0)
    draw_folder(root / "target", seed=1, shift=SHIFT)
    draw_folder(root / "test", seed=2, shift=SHIFT)
    shutil.copytree(root / "target" / "masks", root / "labels")
    shutil.copy(root / "target" / "classes.yaml", root / "labels")
    return root

import pytest

from segshift.data.domains import open_target
from segshift.exporting.export import export_model
from tests.inference.toys import labelled_folder, toy_model


@pytest.fixture(scope="package")
def folder(tmp_path_factory):
    return labelled_folder(tmp_path_factory.mktemp("toy"), [(90, 120), (64, 64), (101, 77)])


@pytest.fixture(scope="package")
def images(folder):
    return open_target(folder)


@pytest.fixture(scope="package")
def exported(tmp_path_factory, images):
    """A model that shrinks its input, and the result of exporting it."""
    model = toy_model(scale=0.6)
    return model, export_model(model, tmp_path_factory.mktemp("export") / "model.onnx", images)

from unittest import mock

import pytest
import torch

from tests import toys
from tests.toys import toy_network  # noqa: F401 (a fixture for every test here)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return toys.domains(tmp_path_factory.mktemp("data"))[:2]


@pytest.fixture
def float32():
    with mock.patch("segshift.training.step.fast_dtype", return_value=torch.float32):
        yield

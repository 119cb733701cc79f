from tests.toys import toy_network  # noqa: F401 (a fixture for every test here)

import pytest

from tests.support import example
from tests.support.admission import Admission


@pytest.fixture
def hooks(server, api, tmp_path):
    return Admission(server, api, tmp_path)


@pytest.fixture
def admitted(api, controller, hooks):
    """A controller whose webhooks are in force, and the example class."""
    running = controller(*hooks.flags)
    hooks.register()
    api.create_all(example.class_objects())
    return running

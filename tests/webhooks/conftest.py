import pytest

from tests.support import example


@pytest.fixture
def admitted(api, controller, hooks):
    """A controller whose webhooks are in force, and the example class."""
    running = controller(*hooks.flags)
    hooks.register()
    api.create_all(example.class_objects())
    return running

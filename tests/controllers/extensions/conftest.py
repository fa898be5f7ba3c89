import pytest

from tests.support.extension import Extension


@pytest.fixture
def new_extension(current_server, stack):
    return lambda name: stack.enter_context(Extension(current_server.authority, name))


@pytest.fixture
def extension(new_extension):
    return new_extension("vendor")

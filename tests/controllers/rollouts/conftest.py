import pytest

from tests.support.fleet import Fleet


@pytest.fixture
def fleet(api, cli, user):
    return Fleet(api, cli, user().kubeconfig)

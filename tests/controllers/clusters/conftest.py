import pytest

from tests.support import example


@pytest.fixture
def start(api, controller, topology):
    """Creates the class and a Cluster, runs the controller, and waits until the control plane is up."""

    def started(*flags, objects=None, **cluster):
        api.create_all([*(objects or example.class_objects()), example.cluster(**cluster)])
        running, demo = controller(*flags), topology()
        demo.reconciled()
        demo.report_control_plane()
        running.settle()
        return running, demo

    return started

"""Nothing is a stray unless everything that could refer to it has been read."""

from reconciler.core.plan.strays import find_strays
from reconciler.core.simulate.overlay import applied
from tests.support import example
from tests.support.core import created


def test_a_template_is_no_stray_while_its_control_plane_has_not_been_read():
    made = created(example.class_objects(), example.cluster())
    cluster, members = made.pop("Cluster"), {role: applied(obj, {}) for role, obj in made.items()}
    unused = members["ControlPlane/infrastructure"] | {"kind": "OtherTemplate"}
    assert find_strays(cluster, [*members.values(), unused]) == [unused]
    del members["ControlPlane"]
    assert find_strays(cluster, members.values()) == []

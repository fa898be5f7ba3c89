"""Which refused variables get the advice that they are stored defaults."""

import pytest

from api.objects import put
from reconciler.core.desired.variables import VARIABLES
from reconciler.core.validation.finding import Finding
from reconciler.core.validation.stored_values import with_advice
from tests.support import example

ITEM = {".": {}, "f:name": {}, "f:value": {}}


@pytest.mark.parametrize(
    ("manager", "owned", "is_advised"),
    [
        ("topologist", {'k:{"name":"image"}': ITEM}, True),
        ("kubectl", {'k:{"name":"region"}': ITEM}, True),
        ("kubectl", {'k:{"name":"image"}': ITEM}, False),
        ("kubectl", {}, False),  # An older schema has the list as one atomic field.
    ],
)
def test_a_variable_that_a_user_manages_is_no_stored_default(manager, owned, is_advised):
    entry = {"manager": manager, "fieldsV1": put({}, tuple(f"f:{key}" for key in VARIABLES), owned)}
    cluster = put(example.cluster(namespace="n", variables={"image": "old"}), ("metadata", "managedFields"), [entry])
    [finding] = with_advice([Finding("variable-value", (*VARIABLES, 0, "value"), "is refused")], cluster, cluster)
    assert ("kubectl patch cluster" in finding.message) == is_advised

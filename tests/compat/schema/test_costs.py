"""Rules are refused for their estimated cost where Cluster API refuses them."""

import pytest

from reconciler.compat.schema.costs import check_costs

TEXT, INTEGER = {"type": "string"}, {"type": "integer"}
SHORT = TEXT | {"maxLength": 63}


def array(items, most=None):
    return {"type": "array", "items": items} | ({"maxItems": most} if most else {})


def ruled(schema, *rules, **fields):
    return schema | {"x-kubernetes-validations": [{"rule": rule, **fields} for rule in rules]}


CASES = [
    (ruled(array(INTEGER), "self.all(x, x > 0)"), False),
    (ruled(array(INTEGER), "self.all(x, x > 0 && x < 9)"), True),
    (ruled(array(TEXT), "self.all(x, x.matches('^a+$'))"), True),
    (ruled(array(SHORT, 100), "self.all(x, x.matches('^a+$'))"), False),
    (ruled(array(SHORT, 100), "self.all(a, self.all(b, a == b || !cidr(a).containsCIDR(b)))"), False),
    (ruled(array(SHORT, 1000), "self.all(a, self.all(b, a == b || !cidr(a).containsCIDR(b)))"), True),
    (array(ruled(TEXT, "self.contains('a')")), True),
    (array(ruled(TEXT, "self.contains('a')"), 10), False),
    (ruled({"type": "object", "additionalProperties": TEXT}, "self.all(k, k.matches('^a+$'))"), False),
    (ruled({"type": "object", "properties": {"l": array(SHORT, 9)}}, "self.?l.orValue([]).all(x, x != '')"), True),
    (ruled(INTEGER, "self > 0", messageExpression="'not ' + string(self)"), True),
    (ruled(array(INTEGER), *["self.all(x, x > 0)"] * 12), False),
    (ruled(array(INTEGER), *["self.all(x, x > 0)"] * 13), True),
]


@pytest.mark.parametrize(("schema", "refused"), CASES)
def test_estimated_cost(schema, refused):
    assert bool(list(check_costs({"type": "object", "properties": {"field": schema}}))) == refused

"""CEL rules. Unless a test says otherwise, Cluster API v1.14 gives the same verdict on each row."""

import pytest

from reconciler.compat.schema import Schema, check_definition

RULES = "x-kubernetes-validations"
TEXT, INT = {"type": "string"}, {"type": "integer"}
PORT = {"type": "object", "properties": {"name": TEXT, "port": INT, "idle": TEXT | {"format": "duration"}}}
PROPERTIES = {
    "s": TEXT,
    "unset": TEXT,
    "n": INT,
    "x": {"type": "number"},
    "on": {"type": "boolean"},
    "surge": {"x-kubernetes-int-or-string": True},
    "ints": {"type": "array", "maxItems": 9, "items": INT},
    "words": {"type": "array", "maxItems": 9, "items": TEXT | {"maxLength": 9}},
    "ports": {"type": "array", "maxItems": 9, "items": PORT},
    "tags": {"type": "object", "maxProperties": 9, "additionalProperties": TEXT | {"maxLength": 9}},
    "main": PORT,
    "spare": PORT,
    "free": {"type": "object", "x-kubernetes-preserve-unknown-fields": True},
    "any": {"x-kubernetes-preserve-unknown-fields": True},
    "wait": TEXT | {"format": "duration"},
    "day": TEXT | {"format": "date"},
    "at": TEXT | {"format": "date-time"},
    "blob": TEXT | {"format": "byte"},
    "a-b.c/d__e": INT,
    "namespace": TEXT,
}
VALUE = {
    "s": "héllo wörld",
    "n": 3,
    "x": 2,
    "on": True,
    "surge": "25%",
    "ints": [3, 1, 2, 1],
    "words": ["a", "b"],
    "ports": [{"name": "web", "port": 80, "idle": "90s"}, {"name": "tls", "port": 443}],
    "tags": {"team": "blue", "a.b": "c"},
    "main": {"name": "web", "port": 80, "idle": "90s"},
    "free": {"hidden": 1},
    "any": 1,
    "wait": "2 days",
    "day": "2024-02-29",
    "at": "2024-02-29T23:30:00-02:00",
    "blob": "AAEC",
    "a-b.c/d__e": 7,
    "namespace": "ns",
}

HOLD = r"""
self.n == 3 && self.on && size(self.s) == 11
type(self.x) == double && self.x / 4.0 == 0.5
self.n / 2 == 1 && self.n % 2 == 1
self.x < 3 && self.n > 2.5 && 1u < 2
type(self.surge) == string ? self.surge.endsWith('%') : self.surge > 0
!has(self.unset) && has(self.main.port) && has(self.tags.team) && !has(self.tags.other)
self.a__dash__b__dot__c__slash__d__underscores__e == 7
self.__namespace__ == 'ns' && self.namespace == 'ns'
self.tags['a.b'] == 'c' && self.tags.team == 'blue' && 'team' in self.tags && 1 in (self.ints)
self.ports[0] == self.ports[0] && self.ports[0] != self.ports[1] && self.main != null
self.wait == duration('48h') && type(self.wait) == google.protobuf.Duration
self.main.idle > duration('1m') && self.ports.all(p, !has(p.idle) || p.idle.getSeconds() == 90)
self.day == timestamp('2024-02-29T00:00:00Z') && self.at.getDate() == 1 && self.at - self.day > duration('25h')
self.blob == b'\x00\x01\x02' && size(self.blob) == 3
self.?unset.orValue('d') == 'd' && self.?main.port.value() == 80 && !self.?spare.?port.hasValue()
self.tags[?'x'].or(optional.of('y')).value() == 'y' && [?self.?unset, 'a'] == ['a']
self.?n.optMap(v, v + 1).value() == 4 && !optional.ofNonZeroValue('').hasValue()
self.ints.first().value() == 3 && self.ints.last().value() == 1
optional.unwrap([self.?s, self.?unset]).size() == 1 && [self.?unset].unwrapOpt() == []
self.ports.all(p, self.ports.exists_one(q, q.port == p.port))
self.ports.filter(p, p.port > 100).map(p, p.name) == ['tls'] && self.ints.map(i, i > 1, i * 2) == [6, 4]
self.ints.all(i, v, i < 4 && v > 0) && self.tags.exists(k, v, v == 'c') && self.ints.existsOne(i, v, v == 2)
self.ints.transformList(i, v, i > 1, v + i) == [4, 4]
self.tags.transformMap(k, v, size(v)) == {'team': 4, 'a.b': 1}
self.words.transformMapEntry(i, v, i > 0, {v: i}) == {'b': 1}
self.s.charAt(1) == 'é' && self.s.substring(6) == 'wörld' && self.s.upperAscii() == 'HéLLO WöRLD'
self.s.indexOf('l') == 2 && self.s.indexOf('l', 4) == 9 && self.s.lastIndexOf('l', 8) == 3
'abc'.indexOf('', 3) == 3 && 'abc'.lastIndexOf('') == 3 && 'abc'.indexOf('x') == -1
'abc'.indexOf('a', 9) == -1 && 'abc'.lastIndexOf('a', 9) == -1
'abc'.substring(1, 3) == 'bc' && 'äbc'.substring(1) == 'bc' && 'abc'.substring(3, 3) == ''
'a,b,c'.split(',', 2) == ['a', 'b,c'] && ' a '.trim() == 'a' && 'aaa'.replace('a', 'b', 2) == 'bba'
self.words.join() == 'ab' && self.words.join('-') == 'a-b' && strings.quote('a"') == '"a\\""'
'%s has %d at %.1f'.format(['a', self.n, self.x]) == 'a has 3 at 2.0'
string(self.n) + string(self.on) + string(1.5) == '3true1.5' && int('12') == 12 && double('1e3') == 1000.0
'it\'s (' + "a, \")" + r'\d' + '''x'y''' == "it's (a, \")\\dx'y" // a comment with ) and '
self.s.matches('^h\\pL+') && matches('a', '(?i)A') && !self.s.matches('^w')
'a1b22'.find('[0-9]+') == '1' && 'a1b22'.findAll('[0-9]+') == ['1', '22'] && 'ab'.find('x') == ''
'a1b2'.findAll('[0-9]', 1) == ['1'] && 'baac'.findAll('a*') == ['', 'aa', '']
sets.contains(self.ints, [1, 2]) && sets.equivalent(self.ints, [1, 2, 3]) && !sets.intersects(self.words, ['z'])
!self.ints.isSorted() && self.words.isSorted() && self.ints.sum() == 7 && [0.5, 1.0].sum() == 1.5
self.ints.min() == 1 && self.words.max() == 'b' && self.ints.indexOf(1) == 1 && self.ints.lastIndexOf(1) == 3
self.words.indexOf('z') == -1 && self.ports.indexOf(self.ports[1]) == 1
self.ints.distinct() == [3, 1, 2] && self.ints.sort() == [1, 1, 2, 3] && self.ints.slice(1, 3) == [1, 2]
lists.range(3).reverse() == [2, 1, 0] && [[1], [2]].flatten() == [1, 2]
self.ports.sortBy(p, p.name)[0].port == 443
isURL('https://a.example/x') && isURL('/x') && !isURL('a.example') && !isURL('https://a b/')
url('https://u:p@[::1]:80/').getHost() == '[::1]:80' && url('https://[::1]:80/').getHostname() == '::1'
url('HTTP://a:8/').getScheme() == 'http' && url('http://a:8/').getPort() == '8' && url('/a').getPort() == ''
url('https://a/b c/é#f').getEscapedPath() == '/b%20c/%C3%A9'
url('https://a/?k=1&k=2&e').getQuery() == {'k': ['1', '2'], 'e': ['']}
quantity('1Gi').isGreaterThan(quantity('1G')) && quantity('500m').isLessThan(quantity('1'))
quantity('1000m') == quantity('1') && quantity('1e3').compareTo(quantity('1k')) == 0
quantity('50k').add(20).sub(quantity('1k')).asInteger() == 49020 && !quantity('1.5').isInteger()
quantity('.5').asApproximateFloat() == 0.5 && sign(quantity('-1')) == -1
isQuantity('1.5Mi') && !isQuantity('1K') && !isQuantity('1 Gi') && !isQuantity('') && !isQuantity('1GB')
isIP('::1') && !isIP('01.2.3.4') && !isIP('::ffff:1.2.3.4') && !isIP('fe80::1%eth0')
ip('10.0.0.1').family() == 4 && ip('10.0.0.1').isGlobalUnicast() && ip('::').isUnspecified()
ip('127.0.0.9').isLoopback() && ip('ff02::1').isLinkLocalMulticast() && ip('169.254.0.1').isLinkLocalUnicast()
string(ip('2001:DB8::0')) == '2001:db8::' && !ip.isCanonical('2001:DB8::') && ip('::1') == ip('0::1')
cidr('10.0.0.0/8').containsIP('10.1.2.3') && !cidr('10.0.0.0/8').containsIP(ip('::1'))
cidr('10.0.0.0/8').containsCIDR('10.1.0.0/16') && !cidr('10.0.0.0/8').containsCIDR(cidr('10.0.0.0/7'))
cidr('10.0.0.1/8').masked() == cidr('10.0.0.0/8') && cidr('10.0.0.1/8').ip() == ip('10.0.0.1')
cidr('::/0').prefixLength() == 0 && !isCIDR('10.0.0.0') && !isCIDR('10.0.0.0/33') && !isCIDR('10.0.0.0/08')
!format.dns1123Label().validate('a-1').hasValue() && format.dns1035Label().validate('1a').hasValue()
format.dns1123LabelPrefix().validate('a-') == optional.none() && !format.named('nothing').hasValue()
format.named('labelValue').value().validate('-').value().size() == 1
!format.qualifiedName().validate('a.io/B_c').hasValue() && format.uuid().validate('x').hasValue()
semver('1.10.0').isGreaterThan(semver('1.9.0')) && semver('1.0.0-rc.2').isLessThan(semver('1.0.0-rc.10'))
semver('1.0.0-rc.1').compareTo(semver('1.0.0')) == -1 && semver('1.0.0+a') == semver('1.0.0+b')
!isSemver('v1.2.3') && isSemver('v1.2', true) && semver('v01.02', true).minor() == 2 && !isSemver('1-a', true)
self.ints[9] == 1 || true
1e-3 == .001 && 0x1e-3 == 27 && -9223372036854775808 < -self.n && [1, 2,][1] == 2
""".strip().splitlines()

FAIL_TO_EVALUATE = """
self.unset == ''
self.tags['other'] == ''
self.ints[9] == 1
self.n / (self.n - 3) == 1
self.n + 9223372036854775807 > 0
self.surge > 0
int(self.s) == 1
quantity(self.s).isInteger()
quantity('1.5').asInteger() == 1
ip(self.s).family() == 4
url(self.s).getHost() == ''
semver('v1.2.3').major() == 1
self.ints.filter(i, i > 9).max() == 0
self.ints.transformMapEntry(i, v, {v: i}).size() > 0
""".strip().splitlines()

DO_NOT_COMPILE = """
self.n ==
self.n
self.s + 'a'
self.misspelt == 1
has(self.misspelt)
self.?misspelt.hasValue()
self.ports.all(p, p.prot > 0)
self.free.hidden == 1
self.any == 1
self.n == '3'
self.x == 2
self.n.startsWith('a')
self.wait > 5
self.main['port'] == 80
size(self.main) == 3
other.n == 1
nothing(self.n)
cel.bind(a, 1, a == 1)
base64.encode(b'a') == ''
authorizer.path('/').check('get').allowed()
self.s.matches('(')
self.s.find('(?=a)') == ''
self.wait > duration('1 day')
self.at > timestamp('yesterday')
""".strip().splitlines()


def definition(rule, **fields):
    return {"type": "object", "properties": PROPERTIES, RULES: [{"rule": rule, **fields}]}


def verdict(schema, value, *old):
    return [(fault.path, fault.kind, fault.message) for fault in Schema(schema).validate(value, *old)]


@pytest.mark.parametrize("rule", HOLD)
def test_a_true_rule_passes_and_its_negation_fails(rule):
    assert verdict(definition(rule), VALUE) == []
    assert verdict(definition(f"!({rule}\n)", message="no"), VALUE) == [((), "FieldValueInvalid", "no")]


@pytest.mark.parametrize("rule", FAIL_TO_EVALUATE)
def test_an_evaluation_error_names_the_rule_and_no_value(rule):
    assert check_definition(definition(rule)) == []
    [(_, kind, message)] = verdict(definition(rule), VALUE)
    assert kind == "FieldValueInvalid"
    assert message.startswith(f"cannot evaluate the rule {rule}: ")
    assert "héllo" not in message


@pytest.mark.parametrize("rule", DO_NOT_COMPILE)
def test_a_rule_that_does_not_compile_is_refused_and_never_passes(rule):
    assert [fault.path for fault in check_definition(definition(rule))] == [(RULES, 0, "rule")]
    assert "cannot evaluate" in verdict(definition(rule), VALUE)[0][2]


@pytest.mark.parametrize("secret", ["hunter2", "overflow", "RuleError: §hunter2§"])
@pytest.mark.parametrize(
    "rule",
    [
        "self.tags[self.s] == ''",
        "{'north': 1}[self.s] == 1 || 'hunter2' == ''",
        "{self.s: 1, self.s: 2}.size() == 2",
        "int(self.s) == 1",
        "timestamp(self.s) == timestamp(0)",
        "timestamp(0).getHours(self.s) == 1",
        "'a'.matches('(' + self.s)",
        "'%d'.format([self.s]) == ''",
    ],
)
def test_a_rule_that_fails_to_run_quotes_no_value(rule, secret):
    [fault] = Schema(definition(rule)).validate(VALUE | {"s": secret})
    assert fault.message.startswith("cannot evaluate")
    assert secret not in fault.message.replace(rule, "") + fault.detail


def test_reason_field_path_and_message_expression():
    fields = {"reason": "FieldValueForbidden", "fieldPath": ".tags['a.b']", "messageExpression": "'not ' + self.s"}
    [fault] = Schema(definition("false", **fields)).validate(VALUE)
    assert (fault.path, fault.kind) == (("tags", "a.b"), "FieldValueForbidden")
    assert (fault.message, fault.detail) == ("failed rule: false", "not héllo wörld")


@pytest.mark.parametrize("expression", ["self.unset", "' '", r"'a\nb'", "lists.range(600).map(i, '0123456789').join()"])
def test_an_unusable_message_expression_leaves_the_message(expression):
    [fault] = Schema(definition("false", message="plain", messageExpression=expression)).validate(VALUE)
    assert (fault.message, fault.detail) == ("plain", "")


FROZEN = TEXT | {RULES: [{"rule": "self == oldSelf"}]}
TRANSITIONS = {
    "type": "object",
    "properties": {"zone": FROZEN, "disks": {"type": "object", "additionalProperties": FROZEN}},
}


@pytest.mark.parametrize(
    ("new", "old", "paths"),
    [
        pytest.param({"zone": "b"}, (), [], id="not on create"),
        pytest.param({"zone": "b"}, ({},), [], id="not on adding"),
        pytest.param({}, ({"zone": "a"},), [], id="not on removing"),
        pytest.param({"zone": "b"}, ({"zone": None},), [], id="not after null"),
        pytest.param({"zone": "a"}, ({"zone": "a"},), [], id="unchanged"),
        pytest.param({"zone": "b"}, ({"zone": "a"},), [("zone",)], id="changed"),
        pytest.param({"zone": "b"}, ({"zone": 1},), [("zone",)], id="old value of another type"),
        pytest.param({"disks": {"a": "1", "b": "2"}}, ({"disks": {"a": "0"}},), [("disks", "a")], id="by map key"),
    ],
)
def test_transition_rules(new, old, paths):
    assert [fault.path for fault in Schema(TRANSITIONS).validate(new, *old)] == paths


def test_old_values_are_typed_too():
    schema = definition("self.wait >= oldSelf.wait")
    assert verdict(schema, VALUE, VALUE | {"wait": "47h"}) == []
    assert verdict(schema, VALUE, VALUE | {"wait": "49h"})[0][2].startswith("failed rule")


def test_the_word_oldself_in_a_string_makes_no_transition_rule():
    assert len(verdict(definition("self.s == 'oldSelf'"), VALUE)) == 1


def test_every_failing_rule_of_every_item_is_reported():
    schema = {"type": "array", "items": INT | {RULES: [{"rule": "self > 1"}, {"rule": "self > 2"}]}}
    assert [fault.path for fault in Schema(schema).validate([1, 2, 3])] == [(0,), (0,), (1,)]


def test_a_crd_pairs_list_items_by_key_and_may_make_the_old_value_optional():
    rule = {"rule": "self.port >= oldSelf.?port.orValue(100)", "optionalOldSelf": True}
    ports = {"type": "array", "items": PORT | {RULES: [rule]}, "x-kubernetes-list-type": "map"}
    ports["x-kubernetes-list-map-keys"] = ["name"]
    root = {"type": "object", "properties": {"ports": ports}, RULES: [{"rule": "self.metadata.name == 'a'"}]}
    head = {"apiVersion": "v1", "kind": "K", "metadata": {"name": "a"}}
    new = head | {"ports": [{"name": "new", "port": 5}, {"name": "old", "port": 5}]}
    faults = Schema(root, crd=True).validate(new, head | {"ports": [{"name": "old", "port": 4}]})
    assert [fault.path for fault in faults] == [("ports", 0)]


@pytest.mark.parametrize(
    ("rule", "limit"),
    [
        ("lists.range(20000).all(a, true)", "iterations"),
        ("lists.range(1000000000).size() > 0 || true", "cost limit"),
        ("self.replace('', self).replace('', self) != ''", "cost limit"),
        ("self.split('').join(self) != ''", "cost limit"),
        ("[self]" + ".map(x, x + x + x + x + x + x + x + x)" * 10 + ".size() > 0", "cost limit"),
        ("lists.range(9000).filter(i, true).size() > 0", "cost limit"),
        ("lists.range(9000).map(i, self + self).size() > 0", "cost limit"),
    ],
)
def test_a_runaway_rule_hits_a_limit(rule, limit):
    [(_, _, message)] = verdict(TEXT | {RULES: [{"rule": rule}]}, "x" * 100_000)
    assert limit in message


def test_rules_of_ordinary_cost_fit_the_limits():
    unique = {"rule": "self.all(a, self.exists_one(b, a.name == b.name))"}
    items = PORT | {RULES: [{"rule": "self.port >= 0"}]}
    ports = [{"name": f"port-{index}", "port": index} for index in range(2000)]
    assert verdict({"type": "array", "items": items, RULES: [unique]}, ports[:90]) == []
    assert verdict({"type": "array", "items": items, RULES: [{"rule": "self.all(p, p.name != '')"}]}, ports) == []


@pytest.mark.parametrize(
    ("schema", "rule", "value"),
    [
        (TEXT, "self == 'a'", "a\0b"),
        ({"type": "object", "additionalProperties": PROPERTIES["wait"]}, "size(self) == 1", {"a": "1s"}),
        ({"type": "array", "items": PROPERTIES["wait"]}, "self.max() > duration('0s')", ["1s"]),
    ],
)
def test_what_kubernetes_can_evaluate_and_the_engine_cannot_is_an_error(schema, rule, value):
    [(_, _, message)] = verdict(schema | {RULES: [{"rule": rule}]}, value)
    assert message.startswith(f"cannot evaluate the rule {rule}: the engine")

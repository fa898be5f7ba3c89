"""`plan --against`, which needs no server."""

import re

import pytest

from api import keys
from api.errors import UserError
from api.objects import name_of, without
from reconciler.core.simulate import replay
from tests.support import example
from tests.support.edits import REMOVED
from tests.support.fleet import image_patch
from tests.support.previews import (
    CLASS,
    DEMO,
    GENERAL,
    MACHINES,
    PLANE_TEMPLATE,
    SIZE,
    TIER,
    WORKER,
    WORKER_TEMPLATE,
    changed,
    inputs,
)

REPLACES, IN_PLACE = "replaces machines", "in place"
VERSION = "/spec/topology/version"
DEFAULT_IMAGE = "/spec/variables/0/schema/openAPIV3Schema/default"
RESIZE = {WORKER_TEMPLATE: {SIZE: "huge"}}


def case(rule, edits, actions, **machines):
    return pytest.param(edits, actions, machines, id=rule)


@pytest.mark.parametrize(
    ("edits", "actions", "machines"),
    [
        case("the same files change nothing", {}, set()),
        case("a label is applied in place", {CLASS: {TIER: "gold"}}, {(WORKER, IN_PLACE)}),
        case("a template's spec rotates it", RESIZE, {(MACHINES, REPLACES)}, replaced=2),
        case("a changed default moves no existing Cluster", {CLASS: {DEFAULT_IMAGE: "noble"}}, set()),
        case("a failure domain replaces", {DEMO: {f"{GENERAL}/failureDomain": "b"}}, {(WORKER, REPLACES)}, replaced=2),
        case(
            "files don't say which machines are older than rollout.after",
            {DEMO: {"/spec/topology/controlPlane/rollout/after": "2026-01-01T00:00:00Z"}},
            {("ControlPlane", "may replace machines")},
            mayBeReplaced=3,
        ),
        case(
            "an unknown control plane's config may replace",
            {PLANE_TEMPLATE: {"/spec/template/spec/apiServerArgs/0/value": "true"}},
            {("ControlPlane", "may replace machines")},
            mayBeReplaced=3,
        ),
        case(
            "a version is followed to its end",
            {DEMO: {VERSION: "1.34.0"}},
            {("ControlPlane", REPLACES), (WORKER, REPLACES)},
            replaced=5,
        ),
        case(
            "dropping replicas scales down to one",
            {DEMO: {"/spec/topology/controlPlane/replicas": REMOVED}},
            {("ControlPlane", "deletes machines")},
            deleted=2,
        ),
        case(
            "an autoscaler's range keeps the machines",
            {
                DEMO: {
                    f"{GENERAL}/replicas": REMOVED,
                    f"{GENERAL}/metadata/annotations": {keys.AUTOSCALER_MIN: "1", keys.AUTOSCALER_MAX: "5"},
                }
            },
            {(WORKER, IN_PLACE)},
        ),
        case("scaling up creates", {DEMO: {f"{GENERAL}/replicas": 5}}, {(WORKER, "creates machines")}, created=3),
        case(
            "a removed worker is deleted",
            {DEMO: {"/spec/topology/workers": REMOVED}},
            {(WORKER, "deletes"), (f"{WORKER}/healthCheck", "deletes")},
            deleted=2,
        ),
        case(
            "a new default is stored in the Cluster",
            {CLASS: {"/spec/variables/1/schema/openAPIV3Schema/default": "south"}},
            {("Cluster", IN_PLACE), ("InfrastructureCluster", IN_PLACE)},
        ),
    ],
)
def test_a_change_is_classed_and_counted(against, edits, actions, machines):
    result = against(edits)
    actions |= {("Cluster", IN_PLACE)} if DEMO in edits else set()
    assert (result.actions(), result.machines, result.code) == (actions, machines, int(bool(actions)))
    assert not result.cluster()["pending"]


def test_the_kubeadm_control_plane_is_known_to_replace(against):
    kubeadm = {"/kind": "KubeadmControlPlaneTemplate"}
    reference = {"/spec/controlPlane/templateRef/kind": kubeadm["/kind"]}
    before = changed(inputs(), {PLANE_TEMPLATE: kubeadm, CLASS: reference})
    result = against({PLANE_TEMPLATE: {"/spec/template/spec/kubeadmConfigSpec/format": "ignition"}}, before=before)
    assert result.machines == {"replaced": 3}


def test_a_chained_upgrade_shows_its_first_and_last_version(against):
    before = changed(inputs(), {CLASS: {"/spec/kubernetesVersions": ["v1.33.0", "v1.34.0", "v1.35.0"]}})
    result = against({DEMO: {VERSION: "v1.35.0"}}, before=before)
    field = result.fields("ControlPlane")["spec.version"]
    assert (field["before"], field["after"], field["cause"]) == ("v1.33.0", "v1.35.0", "the Cluster's topology")
    assert [each["kind"] for each in result.cluster()["writes"]].count("ExampleControlPlane") == 2
    assert result.machines == {"replaced": 5}
    assert "its turn" in next(each for each in result.cluster()["changes"] if each["role"] == WORKER)["waits"]


def _naming_patch(variable, kind):
    selector = {**example.cluster_class()["spec"]["patches"][0]["definitions"][0]["selector"], "kind": kind}
    selector["apiVersion"] = f"{'bootstrap' if 'Config' in kind else 'infrastructure'}.{keys.API_VERSION}"
    selector["matchResources"] = {"machineDeploymentClass": {"names": ["*"]}}
    operation = {"op": "add", "path": "/spec/template/spec/settings", "valueFrom": {"variable": variable}}
    return {"name": kind, "definitions": [{"selector": selector, "jsonPatches": [operation]}]}


def test_a_template_that_names_another_rotates_a_pass_later(against):
    patch = _naming_patch("builtin.machineDeployment.infrastructureRef", "ExampleConfigTemplate")
    result = against(RESIZE, before=changed(inputs(), {CLASS: {"/spec/patches/-": patch}}))
    assert result.actions() == {(MACHINES, REPLACES), (f"{WORKER}/bootstrap", REPLACES)}
    assert result.machines == {"replaced": 2}


def test_templates_that_name_each_other_are_said_never_to_settle(against):
    patches = [
        _naming_patch("builtin.machineDeployment.infrastructureRef", "ExampleConfigTemplate"),
        _naming_patch("builtin.machineDeployment.bootstrap", "ExampleMachineTemplate"),
    ]
    result = against({CLASS: {"/spec/patches": patches}})
    assert (result.code, "would never settle" in result.cluster()["fails"]) == (2, True)


@pytest.mark.parametrize(
    ("edits", "role", "cause"),
    [
        (RESIZE, MACHINES, r"template ExampleMachineTemplate worker at \S+after.yaml:\d+"),
        ({CLASS: {TIER: "gold"}}, WORKER, r"class example at \S+after.yaml:\d+"),
        ({DEMO: {f"{GENERAL}/metadata/labels/tier": "gold"}}, WORKER, "the Cluster's topology"),
        ({CLASS: {TIER: REMOVED}}, WORKER, "no longer set by class example"),
        ({CLASS: {"/spec/patches/0": REMOVED}}, MACHINES, r"no longer set by patch image \(index 0\).*"),
        (
            {DEMO: {"/spec/topology/variables": [{"name": "image", "value": "noble"}]}},
            MACHINES,
            r"patch image \(index 0\) of class example at \S+, from variable image",
        ),
    ],
)
def test_each_field_names_its_cause(against, edits, role, cause):
    (found,) = {field["cause"] for field in against(edits).fields(role).values()}
    assert re.fullmatch(cause, found)


@pytest.mark.parametrize(
    ("hold", "cause"),
    [
        ({"/metadata/annotations": {keys.BRAKE: ""}}, keys.BRAKE),
        ({"/spec/paused": True}, "paused"),
        ({f"{GENERAL}/metadata/annotations": {keys.DEFER_UPGRADE: ""}, VERSION: "v1.34.0"}, "deferred"),
    ],
)
def test_a_hold_says_what_for_and_is_counted_apart(against, hold, cause):
    result = against({**RESIZE, DEMO: hold}, "--fail-on", "replace")
    assert cause in next(each for each in result.cluster()["changes"] if each["role"] == MACHINES)["held"]
    assert result.cluster()["heldMachines"]["replaced"] == 2
    assert result.machines.get("replaced", 0) == (3 if VERSION in hold else 0)
    assert result.code == 1


def test_removed_objects_count_as_deletions(against):
    before = inputs(example.cluster(), example.cluster("gone", pools=["spot"]))
    result = against(None, "--fail-on=delete", before=before, after=inputs())
    assert (result.code, result.actions("gone"), result.machines) == (1, {("Cluster", "deletes")}, {"deleted": 7})


def test_a_new_cluster_is_created(against):
    result = against(after=inputs(example.cluster(), example.cluster("new")))
    assert {action for _, action in result.actions("new")} == {"creates"}
    assert result.machines == {"created": 5}


@pytest.mark.parametrize(
    ("after", "cause"),
    [
        (without(inputs(), [WORKER_TEMPLATE]), r"after.yaml:\d+: ClusterClass .*ExampleMachineTemplate default/worker"),
        (without(inputs(), [CLASS]), "ClusterClass default/example not found"),
        (changed(inputs(), {DEMO: {VERSION: "v1.32.0"}}), r"after.yaml:\d+: Cluster .*spec.topology.version"),
        (changed(inputs(), {DEMO: {"/spec/topology": REMOVED}}), "cannot be removed"),
        (changed(inputs(), {CLASS: {"/spec/variables/0": REMOVED}}), "variable image is not defined"),
    ],
)
def test_a_cluster_that_would_fail_is_an_error_whatever_is_asked(against, after, cause):
    result = against(None, "--fail-on=delete", after=after)
    assert re.search(cause, result.cluster()["fails"])
    assert (result.code, result.json["summary"]["failing"]) == (2, 1)


@pytest.mark.parametrize(
    ("edits", "codes"),
    [({CLASS: {TIER: "gold"}}, [0, 0, 0]), (RESIZE, [1, 0, 1]), ({DEMO: {f"{GENERAL}/replicas": 1}}, [0, 1, 1])],
)
def test_fail_on_narrows_the_exit_status(against, edits, codes):
    assert [against(edits, "--fail-on", each).code for each in ("replace", "delete", "replace,delete")] == codes


def test_an_unknown_word_in_fail_on_is_refused(against):
    with pytest.raises(UserError, match="choose from replace, delete"):
        against({}, "--fail-on=replaces")


def test_defaults_within_a_value_stay_too(against):
    schema = {"type": "object", "properties": {"a": {"type": "string"}, "b": {"type": "string", "default": "old"}}}
    variable = {"name": "options", "required": False, "schema": {"openAPIV3Schema": schema}}
    edits = {"/spec/variables/-": variable, "/spec/patches/-": _naming_patch("options", "ExampleMachineTemplate")}
    before = changed(inputs(example.cluster(variables={"options": {"a": "x"}})), {CLASS: edits})
    assert (
        against({CLASS: {"/spec/variables/2/schema/openAPIV3Schema/properties/b/default": "new"}}, before=before).code
        == 0
    )


def test_v1beta1_says_the_same_as_v1beta2(against):
    old = {
        "/apiVersion": f"{keys.GROUP}/v1beta1",
        "/spec/topology/classRef": REMOVED,
        "/spec/topology/class": "example",
    }
    assert against({DEMO: old}).code == 0
    assert against({DEMO: old | {f"{GENERAL}/replicas": 3}}).machines == {"created": 1}


def test_piped_output_with_other_objects_works(cli, write):
    other = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "notes"}}
    piped = "---\n# Source: chart/empty.yaml\n---\n" + write([other, *changed(inputs(), RESIZE).values()]).read_text()
    result = cli("plan", "-f", "-", "--against", write(inputs().values(), "before.yaml"), stdin=piped)
    assert (result.returncode, result.stderr) == (1, "")
    assert result.stdout.startswith("1 of 1 Cluster changes: 2 machines replaced.\n")
    assert "\x1b" not in result.stdout


BROKEN = {DEMO: {"/spec/topology/variables": [{"name": "region", "value": "nowhere"}]}}


@pytest.mark.parametrize(("flags", "code"), [((), 1), (("--fail-on=replace",), 1), (("--fail-on=delete",), 0)])
def test_mending_a_cluster_is_a_change_that_may_replace_its_machines(against, flags, code):
    result = against(None, *flags, before=changed(inputs(), BROKEN), after=inputs())
    assert (result.code, result.machines) == (code, {"mayBeReplaced": 5})
    assert re.search(r"before.yaml:\d+: .*variable region", result.cluster()["changes"][0]["cause"])
    assert "nowhere" not in result.out


@pytest.mark.parametrize(
    ("after", "action", "machines"),
    [
        (changed(inputs(), {DEMO: {"/spec/topology/workers": REMOVED}}), (WORKER, "deletes"), (2, 3)),
        (changed(inputs(), {DEMO: {f"{GENERAL}/replicas": 1}}), (WORKER, "deletes machines"), (1, 4)),
        (without(inputs(), [DEMO]), ("Cluster", "deletes"), (5, None)),
    ],
)
def test_deletions_from_a_broken_cluster_are_counted(against, after, action, machines):
    result = against(None, "--fail-on=delete", before=changed(inputs(), BROKEN), after=after)
    assert (result.code, action in result.actions()) == (1, True)
    assert (result.machines["deleted"], result.machines.get("mayBeReplaced")) == machines


def test_a_cluster_that_stays_broken_is_an_error(against):
    result = against(RESIZE, before=changed(inputs(), BROKEN))
    assert (result.code, "variable region" in result.cluster()["fails"]) == (2, True)


def test_a_cluster_that_does_not_fit_its_class_is_an_error_even_if_nothing_is_edited(against):
    result = against({}, before=changed(inputs(), BROKEN))
    assert (result.code, "variable region" in result.cluster()["fails"]) == (2, True)


@pytest.mark.parametrize(
    ("edits", "planned"),
    [({DEMO: {f"{GENERAL}/replicas": 3}}, {"demo"}), (RESIZE, {"demo", "other"}), ({}, set())],
)
def test_only_the_clusters_whose_inputs_change_are_planned(against, monkeypatch, edits, planned):
    seen, plan_cluster = set(), replay.plan_cluster

    def noting(cluster, *rest):
        seen.add(name_of(cluster))
        return plan_cluster(cluster, *rest)

    monkeypatch.setattr(replay, "plan_cluster", noting)
    against(edits, before=inputs(example.cluster(), example.cluster("other")))
    assert seen == planned


def test_each_creation_names_its_cause(against):
    result = against(after=inputs(example.cluster(), example.cluster("new")))
    causes = {each["role"]: each["cause"] for each in result.cluster("new")["changes"]}
    assert causes["Cluster"] == "it is new in the files"
    assert causes[MACHINES].startswith("template ExampleMachineTemplate worker at ")


def test_no_more_machines_are_deleted_than_there_are(against):
    assert against({DEMO: {f"{GENERAL}/replicas": -2}}).machines == {"deleted": 2}


def test_what_the_controller_does_not_write_is_shown_too(against):
    gates = [{"conditionType": "AddonsReady"}]
    network = {"/spec/clusterNetwork/pods/cidrBlocks": ["10.2.0.0/16"]}
    fields = against({CLASS: {"/spec/availabilityGates": gates}, DEMO: network}).fields("Cluster")
    assert fields.keys() == {"spec.availabilityGates", "spec.clusterNetwork.pods.cidrBlocks"}
    assert "every Cluster at once" in fields["spec.availabilityGates"]["cause"]

    own = changed(inputs(), {DEMO: {"/spec/availabilityGates": gates}})
    assert against({CLASS: {"/spec/availabilityGates": [{"conditionType": "Other"}]}}, before=own).code == 0

    twins = inputs() | {"twin": changed(inputs(), {CLASS: {"/metadata/name": "twin"}})[CLASS]}
    rebase = against({DEMO: {"/spec/topology/classRef/name": "twin"}}, before=twins)
    assert rebase.fields("Cluster")["spec.topology.classRef.name"]["after"] == "twin"


def test_a_topology_cannot_be_added(against):
    result = against(
        before=changed(inputs(), {DEMO: {"/spec/topology": REMOVED, "/spec/paused": False}}), after=inputs()
    )
    assert (result.code, "cannot be set on an existing Cluster" in result.cluster()["fails"]) == (2, True)


def test_a_variables_value_is_masked_where_it_is_a_key(against):
    definition = {
        "name": "tags",
        "required": False,
        "schema": {"openAPIV3Schema": {"type": "object", "additionalProperties": {"type": "string"}}},
    }
    patch = image_patch(
        {"template": "fixed: {{ .image }}\n{{ .image }}: x\n{{ range $key, $_ := .tags }}{{ $key }}: x{{ end }}"}
    )
    patch["definitions"][0]["jsonPatches"][0]["path"] = "/spec/template/spec/tags"
    before, after = (
        changed(
            inputs(example.cluster(variables={"image": word, "tags": {f"{word}-too": "x"}})),
            {CLASS: {"/spec/patches/-": patch, "/spec/variables/-": definition}},
        )
        for word in ("first-secret", "second-secret")
    )
    masked = against(before=before, after=after)
    assert "-secret" not in masked.out
    assert "spec.template.spec.tags.fixed" in masked.fields(MACHINES)
    assert "spec.template.spec.tags.second-secret" in against({}, "--show-values", before=before, after=after).fields(
        MACHINES
    )


@pytest.mark.parametrize(
    "hold",
    [
        {DEMO: {"/metadata/annotations": {keys.BRAKE: ""}}},
        {CLASS: {"/metadata/annotations": {keys.BRAKE: ""}}},
        {DEMO: {"/spec/paused": True}},
        {DEMO: {f"{GENERAL}/metadata/annotations": {keys.DEFER_UPGRADE: ""}}},
    ],
)
def test_files_do_not_say_what_a_lifted_hold_releases(against, hold):
    assert against(before=changed(inputs(), hold), after=inputs()).machines == {"mayBeReplaced": 5}


def test_a_change_cannot_silence_its_own_verdict(against):
    def with_rule(**spec):
        spec |= {"group": f"controlplane.{keys.GROUP}", "kind": "ExampleControlPlane"}
        rule = {"apiVersion": "topologist.dev/v1alpha1", "kind": "ReplacementRule", "metadata": {"name": "a"}}
        return inputs() | {"rule": rule | {"spec": spec}}

    edit = {PLANE_TEMPLATE: {"/spec/template/spec/apiServerArgs/0/value": "true"}}
    result = against(edit, before=with_rule(default="Replaces"), after=with_rule(default="InPlace"))
    assert (result.machines, "change ReplacementRule a" in result.out) == ({"replaced": 3}, True)
    with pytest.raises(UserError, match=r"spec\.replace"):
        against(edit, after=with_rule(default="InPlace", replace=["spec.apiServerArgs"]))

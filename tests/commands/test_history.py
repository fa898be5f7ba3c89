"""What `topologist history` and `rollout history --diff` print. The controller's tests cover the rest."""

import asyncio
import json
from datetime import UTC, datetime, timedelta

import pytest

from api.errors import UserError
from api.history import Cause, ClusterHistorySpec, Entry, Part
from reconciler.commands.flags import Target
from reconciler.commands.history import history
from reconciler.commands.rollout.diff import differences
from reconciler.core.history.record import to_store
from reconciler.core.rollout.revisions import Revision, content_of
from tests.support import example
from tests.support.core import add, add_patch, blueprint_of
from tests.support.edits import edited

HOUR = 3600
HEADER = {"apiVersion": "v1", "kind": "ClassRevision", "metadata": {"name": "r", "namespace": "n", "uid": "u"}}


def hours_ago(hours):
    return f"{datetime.now(UTC) - timedelta(hours=hours):%Y-%m-%dT%H:%M:%SZ}"


def test_selecting_and_refusing(api, user, capfd):
    def entry(name, started, finished=None):
        cause = Cause(type="Variable", name="v", object="o", change_cause="one\ntwo\x1b[2J")
        times = {"started_at": hours_ago(started), "finished_at": finished and hours_ago(finished)}
        return Entry(id=name, revision="r", parts=[Part(role="r", action="Replace")], causes=[cause], **times)

    def run(*cluster, account=None, **flags):
        asyncio.run(history(*cluster, target=Target(kubeconfig=str((account or admin).kubeconfig)), **flags))
        return capfd.readouterr().out

    def listed(**flags):
        found = json.loads(run("a", namespace=api.namespace, output="json", **flags))
        return [each["id"] for each in found["changes"]], found["truncated"]

    admin, (cluster, _) = user(), api.create_all([example.cluster("a"), example.cluster("quiet")])
    entries = [entry("old", 100, 99), entry("stuck", 90), entry("long", 60, 40), entry("new", 2, 1)]
    api.create(to_store(ClusterHistorySpec(entries=entries, dropped=1), None, cluster))

    assert listed() == (["old", "stuck", "long", "new"], [f"{api.namespace}/a"])
    assert listed(since=48 * HOUR) == (["stuck", "long", "new"], [])
    assert "change-cause: one\\ntwo\\x1b[2J\n" in run(namespace=api.namespace)
    assert run(f"{api.namespace}/quiet") == f"No change recorded for Cluster {api.namespace}/quiet.\n"
    for cluster, flags, message in [
        (f"{api.namespace}/typo", {}, "typo not found"),
        ("a/b/c", {}, "must be NAME or NAMESPACE/NAME"),
        ("a", {"since": -1}, "must be above zero"),
        (None, {"account": user([])}, "clusterhistories.*-n lists one namespace"),
    ]:
        with pytest.raises(UserError, match=message):
            run(cluster, **flags)


def diff(after, *, show_values=False):
    before, after = (
        Revision({**HEADER, "spec": content_of(blueprint_of(each)) | {"number": n}})
        for n, each in enumerate((example.class_objects(), after), 1)
    )
    return [line.plain.strip() for line in differences(before, after, show_values=show_values)][2:]


def with_edits(**edits):
    """Edits the class, or the workers' template of a kind."""
    names = "example", "worker"
    return [
        edited(obj, edits.get(obj["kind"], {})) if obj["metadata"]["name"] in names else obj
        for obj in example.class_objects()
    ]


def test_a_renamed_template_is_compared_with_the_one_it_replaces():
    after = with_edits(
        ClusterClass={"/spec/workers/machineDeployments/0/infrastructure/templateRef/name": "v2"},
        ExampleMachineTemplate={"/metadata/name": "v2", "/spec/template/spec/disks/0/sizeGiB": 200},
    )
    assert diff(after) == [
        "ClusterClass example",
        'spec.workers.machineDeployments.worker.infrastructure.templateRef.name: "worker" → "v2"',
        "ExampleMachineTemplate v2 (in place of ExampleMachineTemplate worker)",
        "spec.template.spec.disks[0].sizeGiB: 100 → 200",
    ]


def test_the_order_of_patches_is_a_change():
    after = example.class_objects()
    after[-1]["spec"]["patches"].reverse()
    assert '["greeting", "region", "image"]' in "".join(diff(after))


def patched(kind, path, *value, **value_from):
    return add_patch(example.class_objects(), kind, add(f"/spec/template/spec/{path}", *value, **value_from))


@pytest.mark.parametrize(
    "after",
    [
        with_edits(ExampleConfigTemplate={"/spec/template/spec/kubeletArgs/0/value": "hunter2"}),
        with_edits(ExampleMachineTemplate={"/spec/template/spec/password": "hunter2"}),
        with_edits(ExampleMachineTemplate={"/spec/template/spec/env": [{"name": "token", "value": "hunter2"}]}),
        with_edits(ExampleMachineTemplate={"/metadata/annotations": {"note": "hunter2"}}),
        with_edits(ClusterClass={"/spec/variables/0/schema/openAPIV3Schema/default": "hunter2"}),
        with_edits(
            ClusterClass={"/spec/variables/1/schema/openAPIV3Schema": {"type": "object", "default": {"hunter2": 1}}}
        ),
        with_edits(ClusterClass={"/spec/controlPlane/metadata": {"annotations": {"note": "hunter2"}}}),
        with_edits(ClusterClass={"/spec/patches/2/definitions/0/jsonPatches/0/valueFrom/template": "hunter2"}),
        patched("ExampleControlPlaneTemplate", "anything", "hunter2"),
        patched("ExampleMachineTemplate", "env", [{"name": "token", "value": "hunter2"}]),
        patched("ExampleMachineTemplate", "settings", template="password: hunter2"),
    ],
)
def test_what_may_be_secret_is_masked(after):
    masked = "\n".join(diff(after))
    assert "(masked)" in masked
    assert "hunter2" not in masked
    assert "hunter2" in "\n".join(diff(after, show_values=True))

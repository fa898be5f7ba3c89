"""Edits whose effect depends on what the kubeadm providers' conversion and defaulting webhooks do to a write."""

import pytest

from api import keys
from api.objects import dig, put
from reconciler.core.roles import CONTROL_PLANE
from reconciler.core.simulate.overlay import applied
from tests.support.fleet import image_patch
from tests.support.previews import CLASS
from tests.support.simulated import KUBEADM, PLANE, Running

BOOTSTRAP = "ExampleConfigTemplate/worker"
BOOTSTRAP_REF = "/spec/workers/machineDeployments/0/bootstrap/templateRef"
NODE = ("joinConfiguration", "nodeRegistration")
ARGUMENTS = {  # Where the control plane and a bootstrap template have the kubelet's arguments.
    "KubeadmControlPlane": ("spec", "kubeadmConfigSpec", *NODE, "kubeletExtraArgs"),
    "KubeadmConfigTemplate": ("spec", "template", "spec", *NODE, "kubeletExtraArgs"),
}
SORTED = [{"name": "max-pods", "value": "60"}, {"name": "node-labels", "value": "a=b"}]
UNSORTED = SORTED[::-1]


def plane(version, arguments):
    api_version = f"controlplane.{keys.GROUP}/{version}"
    return {
        PLANE: {"/apiVersion": api_version, f"{KUBEADM}/{'/'.join(NODE)}/kubeletExtraArgs": arguments},
        CLASS: {"/spec/controlPlane/templateRef/apiVersion": api_version},
    }


def bootstrap(version="v1beta2", arguments=SORTED):
    typed = {"apiVersion": f"bootstrap.{keys.GROUP}/{version}", "kind": "KubeadmConfigTemplate"}
    spec = put({}, (*NODE, "kubeletExtraArgs"), arguments)
    return {
        BOOTSTRAP: {f"/{key}": value for key, value in typed.items()} | {"/spec/template/spec": spec},
        CLASS: {f"{BOOTSTRAP_REF}/{key}": value for key, value in typed.items()}
        | {"/spec/patches": [image_patch({"variable": "image"})]},
    }


class Converting(Running):
    """Answers dry runs as the API server does when a write passes through v1beta1, which sorts arguments by name."""

    def __init__(self, edits):
        super().__init__(edits)
        for obj in self.objects.values():
            self.reader.add(put(obj, ("metadata", "resourceVersion"), "1"))

    async def dry_run(self, question):
        answer = applied(question.request, question.current or {})
        path = ARGUMENTS.get(answer["kind"])
        found = path and dig(answer, *path)
        return put(answer, path, sorted(found, key=lambda each: each["name"])) if found else answer


@pytest.mark.parametrize(
    ("template", "before", "after", "arguments", "counts"),
    [
        (plane, "v1beta1", "v1beta2", SORTED, {}),
        (plane, "v1beta1", "v1beta2", UNSORTED, {"may_be_replaced": 3}),
        (plane, "v1beta2", "v1beta1", SORTED, {"may_be_replaced": 3}),
        (bootstrap, "v1beta1", "v1beta2", SORTED, {}),
        (bootstrap, "v1beta1", "v1beta2", UNSORTED, {"may_be_replaced": 2}),
        (bootstrap, "v1beta2", "v1beta1", SORTED, {}),
    ],
)
def test_a_move_to_another_version_counts_what_its_dry_run_hides(template, before, after, arguments, counts):
    assert Converting(template(before, SORTED)).counts(template(after, arguments)) == counts


@pytest.mark.parametrize(("init", "replaced"), [({}, 2), ({"localAPIEndpoint": {"bindPort": 6443}}, 3)])
def test_a_discovery_timeout_at_v1beta1_replaces_a_first_machine_that_matched_only_join(init, replaced):
    running = Running(plane("v1beta1", SORTED))
    first = running.configs["plane-0"]
    running.configs["plane-0"] = first | {"initConfiguration": {"nodeRegistration": {"kubeletExtraArgs": SORTED}}}
    fields = {
        "initConfiguration": {"nodeRegistration": {"kubeletExtraArgs": SORTED}, **init},
        "joinConfiguration/discovery/timeout": "1m0s",
    }
    assert running.counts({PLANE: {f"{KUBEADM}/{path}": each for path, each in fields.items()}}) == {
        "replaced": replaced
    }


def test_what_a_move_does_not_store_is_not_taken_for_a_no_op():
    first = Converting(plane("v1beta1", SORTED)).simulate(plane("v1beta2", UNSORTED)).replay.plans[0]
    assert CONTROL_PLANE in [step.role for step in first.steps]
    assert (first.is_final, any(first.known_no_ops.values())) == (False, False)


@pytest.mark.parametrize(
    ("field", "value", "counts"),
    [
        ("format", "cloud-config", {"may_be_replaced": 2}),
        ("useExperimentalRetryJoin", True, {"may_be_replaced": 2}),
        ("clusterConfiguration/networking/dnsDomain", "lab", {"may_be_replaced": 2}),
        ("format", "ignition", {"replaced": 2}),
        ("joinConfiguration/nodeRegistration/imagePullPolicy", "IfNotPresent", {"may_be_replaced": 2}),
        ("joinConfiguration/nodeRegistration/imagePullPolicy", "Always", {"replaced": 2}),
    ],
)
def test_without_a_dry_run_what_a_bootstrap_template_takes_for_unset_may_replace(field, value, counts):
    assert Running(bootstrap("v1beta1")).counts({BOOTSTRAP: {f"/spec/template/spec/{field}": value}}) == counts

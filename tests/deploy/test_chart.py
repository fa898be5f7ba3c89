"""What the chart and the kustomize bases render. No server is needed."""

import shutil
import sys
import tomllib

import pytest
import yaml

from api.objects import name_of
from reconciler.core.gates import _FIELDS as GATES
from tests.deploy.tools import CHART, CONFIG, ROOT, Failed, chart, container, helm, kustomize, one, run

EXTRAS = "--set=monitoring.enabled=true,featureGates.RuntimeSDK=true"
VALUES = """
image: {repository: registry.example.com/topologist, tag: 20261225}
featureGates: {TemplateMetadata: true, SweepStrays: false}
extraArgs:
  kube-api-burst: 1000000
  per-cluster-metrics: true
  cluster-selector: tier in (gold, silver)
  namespace: [east, west]
env: {RETRIES: 3}
podLabels: {cost-centre: 1234567, app.kubernetes.io/name: other}
podAnnotations: {sidecar.istio.io/inject: false}
nodeSelector: {node-role.kubernetes.io/control-plane: ""}
tolerations: [{key: dedicated, operator: Exists, effect: NoExecute, tolerationSeconds: 30}]
affinity:
  nodeAffinity:
    requiredDuringSchedulingIgnoredDuringExecution:
      nodeSelectorTerms: [{matchExpressions: [{key: zone, operator: In, values: [a, b]}]}]
resources: {limits: {memory: 2Gi}}
monitoring: {enabled: true, labels: {scrape-me: true}}
rbac:
  kubeconfigSecrets: [{namespace: east, clusters: [a, b]}, {namespace: west}]
  caSecrets: [{namespace: east, name: vendor-ca}]
"""
_TERM = "affinity.nodeAffinity.requiredDuringSchedulingIgnoredDuringExecution.nodeSelectorTerms[0].matchExpressions[0]"
INLINE = [
    "image.repository=registry.example.com/topologist,image.tag=20261225",
    "featureGates.TemplateMetadata=true,featureGates.SweepStrays=false",
    "extraArgs.kube-api-burst=1000000,extraArgs.per-cluster-metrics=true,extraArgs.namespace={east,west}",
    r"extraArgs.cluster-selector=tier in (gold\, silver)",
    "env.RETRIES=3",
    r"podLabels.cost-centre=1234567,podLabels.app\.kubernetes\.io/name=other",
    r"podAnnotations.sidecar\.istio\.io/inject=false",
    r"nodeSelector.node-role\.kubernetes\.io/control-plane=",
    "tolerations[0].key=dedicated,tolerations[0].operator=Exists",
    "tolerations[0].effect=NoExecute,tolerations[0].tolerationSeconds=30",
    f"{_TERM}.key=zone,{_TERM}.operator=In,{_TERM}.values={{a,b}}",
    "resources.limits.memory=2Gi",
    "monitoring.enabled=true,monitoring.labels.scrape-me=true",
    "rbac.kubeconfigSecrets[0].namespace=east,rbac.kubeconfigSecrets[0].clusters={a,b}",
    "rbac.kubeconfigSecrets[1].namespace=west,rbac.caSecrets[0].namespace=east,rbac.caSecrets[0].name=vendor-ca",
]


def by_identity(found):
    return {(obj["kind"], obj["metadata"].get("namespace"), name_of(obj)): obj for obj in found}


def test_the_generated_files_are_current():
    assert run(sys.executable, ROOT / "hack" / "manifests", "--check") == ""


def test_an_edit_to_the_chart_makes_them_stale(tmp_path):
    config = shutil.copytree(CONFIG, tmp_path / "config")
    values = config / "chart" / "values.yaml"
    values.write_text(values.read_text().replace("replicas: 2", "replicas: 3"))
    with pytest.raises(Failed, match=r"controller/deployment\.yaml is stale"):
        run(sys.executable, ROOT / "hack" / "manifests", "--check", "--config", config)


@pytest.mark.parametrize(
    ("folder", "flags"), [("default", []), ("observe", ["--set=observe=true"])], ids=["controller", "observer"]
)
def test_kustomize_and_helm_install_the_same(folder, flags):
    built = by_identity(kustomize(folder))
    del built["Namespace", None, "topologist-system"]  # Helm's is made by --create-namespace.
    rendered = by_identity(chart(*flags))
    for (kind, _, _), obj in rendered.items():
        if kind == "CustomResourceDefinition":
            assert obj["metadata"].pop("annotations") == {"helm.sh/resource-policy": "keep"}
    # An overlay turns gate RuntimeSDK on with a flag alone, so the base always has the entries that hold a deletion.
    if (webhooks := ("ValidatingWebhookConfiguration", None, "topologist")) in rendered:
        assert not any("teardown" in entry["name"] for entry in rendered[webhooks]["webhooks"])
        rendered[webhooks] = by_identity(chart(EXTRAS))[webhooks]
    assert built == rendered


def test_the_only_crds_in_an_install_are_our_own():
    everything = [*kustomize("default", "observe"), *chart(EXTRAS, "--include-crds")]
    crds = {name_of(obj) for obj in everything if obj["kind"] == "CustomResourceDefinition"}
    ours = "classrevisions", "clusterhistories", "replacementrules", "rolloutpolicies"
    assert crds == {f"{kinds}.topologist.dev" for kinds in ours}


def test_the_observer_shares_no_object_with_the_controller_and_has_no_webhook_or_lease():
    observer = chart(EXTRAS, "--set=observe=true")
    assert not by_identity(observer).keys() & by_identity(chart(EXTRAS)).keys()
    text = yaml.safe_dump(observer).lower()
    assert [word for word in ("webhook", "leases", "leader-elect") if word in text] == []


def test_the_chart_lints_and_has_the_version_and_gates_of_the_program():
    helm("lint", "--strict", CHART)
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    assert yaml.safe_load((CHART / "Chart.yaml").read_text())["appVersion"] == version
    schema = yaml.safe_load((CHART / "values.schema.json").read_text())
    assert schema["properties"]["featureGates"]["properties"].keys() == GATES.keys()


def test_the_manual_describes_every_value():
    page = (ROOT / "docs" / "reference" / "deployment.md").read_text()
    assert [name for name in yaml.safe_load((CHART / "values.yaml").read_text()) if f"`{name}" not in page] == []


def test_values_render_the_same_from_a_file_and_inline():
    rendered, given = chart(values=VALUES), yaml.safe_load(VALUES)
    assert chart(*(f"--set={each}" for each in INLINE)) == rendered

    deployment = one(rendered, "Deployment")
    pod, program = deployment["spec"]["template"], container(deployment)
    assert program["image"] == "registry.example.com/topologist:20261225"
    assert program["args"][-6:] == [
        "--cluster-selector=tier in (gold, silver)",
        "--kube-api-burst=1000000",
        "--namespace=east",
        "--namespace=west",
        "--per-cluster-metrics=true",
        "--feature-gates=SweepStrays=false,TemplateMetadata=true",
    ]
    assert program["env"] == [{"name": "RETRIES", "value": "3"}]
    assert program["resources"]["limits"] == {"memory": "2Gi"}
    assert pod["metadata"] == {
        "labels": {**deployment["spec"]["selector"]["matchLabels"], "cost-centre": "1234567"},
        "annotations": {"sidecar.istio.io/inject": "false"},
    }
    for field in "nodeSelector", "tolerations", "affinity":
        assert pod["spec"][field] == given[field]
    assert one(rendered, "ServiceMonitor")["metadata"]["labels"]["scrape-me"] == "true"
    roles = by_identity(rendered)
    east, west = (roles["Role", namespace, "topologist-secrets"]["rules"] for namespace in ("east", "west"))
    assert [rule["resourceNames"] for rule in east] == [["a-kubeconfig", "b-kubeconfig"], ["vendor-ca"]]
    assert west == [{"apiGroups": [""], "resources": ["secrets"], "verbs": ["get"]}]


def test_a_map_whose_entries_are_commented_out_counts_as_empty():
    maps = "featureGates", "extraArgs", "env", "podLabels", "podAnnotations", "nodeSelector", "rbac", "monitoring"
    assert chart(values="".join(f"{name}:\n  # a: b\n" for name in maps)) == chart()


def test_a_registry_s_port_is_not_taken_for_a_tag():
    deployment = one(chart("--set=image.repository=example.com:5000/topologist,image.tag=v1"), "Deployment")
    assert container(deployment)["image"] == "example.com:5000/topologist:v1"


def test_another_namespace_is_used_throughout():
    found = [*chart(EXTRAS, namespace="ops"), *chart(EXTRAS, "--set=observe=true", namespace="ops")]
    assert "topologist-system" not in yaml.safe_dump(found)


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ("replica: 3", "'replica' not allowed"),
        ("replicas: two", "/replicas"),
        ("replicas:", "missing property 'replicas'"),
        ("coreNamespace:", "missing property 'coreNamespace'"),
        ("webhooks: {register: null}", "missing property 'register'"),
        ("image: {repository: 'example.com:5000/topologist:1.2'}", "give its tag in image.tag"),
        ("extraArgs: {webhook-cert-name: a}", "extraArgs.webhook-cert-name: the chart decides"),
        ("observe: 'false'", "/observe"),
        ("image: {tag: 1.10}", "/image/tag"),
        ("featureGates: {RuntimeSdk: true}", "'RuntimeSdk' not allowed"),
        ("extraArgs: {--sync-period: 5m}", "--sync-period"),
        ("extraArgs: {observe: true}", "extraArgs.observe: the chart decides"),
        ("extraArgs: {webhook-port: 1}", "extraArgs.webhook-port: the chart decides"),
        ("rbac: {kubeconfigSecrets: [{namespace: a, clusters: []}]}", "/rbac/kubeconfigSecrets/0/clusters"),
    ],
)
def test_bad_values_are_refused(values, cause):
    with pytest.raises(Failed, match=cause):
        chart(values=values)


def test_services_the_budget_and_the_monitor_find_the_pods():
    found = kustomize("default", "base/monitoring")
    deployment = one(found, "Deployment")
    labels = deployment["spec"]["template"]["metadata"]["labels"]
    assert deployment["spec"]["replicas"] == 2
    assert one(found, "PodDisruptionBudget")["spec"]["selector"]["matchLabels"] == labels
    assert container(deployment)["securityContext"]["readOnlyRootFilesystem"]
    for name in "topologist", "topologist-webhook":
        service = one(found, "Service", name)["spec"]
        assert service["selector"] == labels
        assert service["ports"][0]["targetPort"] in [port["name"] for port in container(deployment)["ports"]]

    monitor, service, certificate = (one(found, kind) for kind in ("ServiceMonitor", "Service", "Certificate"))
    (endpoint,) = monitor["spec"]["endpoints"]
    assert monitor["spec"]["selector"]["matchLabels"] == service["metadata"]["labels"]
    assert endpoint["port"] == service["spec"]["ports"][0]["name"]
    assert endpoint["tlsConfig"]["serverName"] in certificate["spec"]["dnsNames"]
    assert endpoint["tlsConfig"]["ca"]["secret"]["name"] == certificate["spec"]["secretName"]


def test_the_monitoring_objects_carry_the_rules_and_the_dashboard_unchanged():
    found, files = kustomize("base/monitoring"), CHART / "files"
    assert one(found, "PrometheusRule")["spec"] == yaml.safe_load((files / "alerts.yaml").read_text())
    carried = one(found, "ConfigMap", "topologist-dashboard")["data"]["topologist.json"]
    assert carried == (files / "dashboard.json").read_text()

"""The alert rules, the dashboard and the list of metrics, against a real Prometheus and real processes."""

import json
import re
from pathlib import Path
from urllib.parse import urlencode

import pytest
import yaml

from reconciler.sandbox.controller import http_get
from reconciler.sandbox.process import Process, free_port
from reconciler.sandbox.tools import ensure_tools
from tests.deploy.tools import CHART, ROOT, promtool, run
from tests.support import example
from tests.support.waiting import eventually

ALERTS, ALERT_TESTS = CHART / "files" / "alerts.yaml", Path(__file__).with_name("alerts_test.yaml")
RULES = {rule["alert"]: rule["expr"] for rule in yaml.safe_load(ALERTS.read_text())["groups"][0]["rules"]}
DASHBOARD = json.loads((CHART / "files" / "dashboard.json").read_text())
PANELS = {panel["title"]: target["expr"] for panel in DASHBOARD["panels"] for target in panel["targets"]}
MANUAL = (ROOT / "docs" / "reference" / "metrics.md").read_text()
# Each metric's type and labels.
LISTED = {
    name: (kind, set(re.findall(r"`(\w+)`", labels)))
    for name, kind, labels in re.findall(r"^\| `(topologist_\w+)` \| (\w+) \|(.*?)\|", MANUAL, re.MULTILINE)
}
TARGET_LABELS = {"job", "instance", "namespace", "le"}


def metrics_in(query):
    names = re.findall(r"(\w+)\{", query) + re.findall(r"\b(?:topologist|process)_\w+", query)
    return {name.removesuffix("_bucket") for name in names} - {"up"}


def labels_in(query):
    grouped = [label for group in re.findall(r"by \((.*?)\)", query) for label in group.split(", ")]
    return {*grouped, *re.findall(r'(\w+)(?:=|!=|=~|!~)"', query)} - TARGET_LABELS


class Prometheus(Process):
    def __init__(self, folder, jobs):
        self.port = free_port()
        settings = {"scrape_interval": "1s", "evaluation_interval": "1s"}
        config = {"global": settings, "rule_files": [str(ALERTS)], "scrape_configs": jobs}
        (folder / "prometheus.yml").write_text(yaml.safe_dump(config))
        flags = f"--config.file={folder}/prometheus.yml", f"--storage.tsdb.path={folder}/data"
        argv = [
            ensure_tools(["prometheus>=2.34"]) / "prometheus",
            *flags,
            f"--web.listen-address=127.0.0.1:{self.port}",
        ]
        super().__init__("prometheus", argv, folder / "prometheus.log", env={})

    def get(self, path, **parameters):
        self.check()
        status, text = http_get(self.port, f"/api/v1/{path}?{urlencode(parameters)}")
        assert status == 200, (parameters, text)
        return json.loads(text)["data"]

    def values(self, query):
        query = query.replace("$job", "topologist").replace("$__rate_interval", "1m")
        return [float(each["value"][1]) for each in self.get("query", query=query)["result"]]


def job(name, replicas, **settings):
    targets = [f"127.0.0.1:{running.metrics_port}" for running in replicas]
    return {"job_name": name, "static_configs": [{"targets": targets, "labels": {"namespace": "ops"}}], **settings}


@pytest.fixture
def prometheus(server, api, user, controller, stack, tmp_path):
    """Scrapes two replicas as the ServiceMonitor does, over verified TLS with a token, and an observer."""
    server.authority.serving().write(tmp_path)
    flags = "--leader-elect", "--feature-gates=RuntimeSDK=true", f"--diagnostics-cert-dir={tmp_path}"
    replicas = [controller(*flags, ready=False) for _ in range(2)]
    observer = controller("--observe", "--per-cluster-metrics", ready=False)
    protected = {
        "scheme": "https",
        "tls_config": {"ca_file": str(server.folder / "ca.crt")},
        "authorization": {"credentials": user([{"nonResourceURLs": ["/metrics"], "verbs": ["get"]}]).token},
    }
    jobs = [job("topologist", replicas, **protected), job("topologist-observer", [observer])]
    started = stack.enter_context(Prometheus(tmp_path, jobs))
    eventually(lambda: started.values("up") == [1, 1, 1])
    return started


def test_the_rules_pass_their_promtool_tests():
    assert "SUCCESS" in run(promtool(), "test", "rules", ALERT_TESTS)


def test_each_rule_is_tested_both_firing_and_quiet():
    cases = [case for test in yaml.safe_load(ALERT_TESTS.read_text())["tests"] for case in test["alert_rule_test"]]
    covered = {(case["alertname"], "exp_alerts" in case) for case in cases}
    assert covered == {(alert, fires) for alert in RULES for fires in (True, False)}


def test_the_manual_lists_every_metric_and_alert():
    sources = [path.read_text() for path in (ROOT / "reconciler").rglob("*.py")]
    defined = {name for text in sources for name in re.findall(r'\(\s*"(topologist_\w+)",\s*"', text)}
    assert LISTED.keys() == defined
    assert set(re.findall(r"^\| `(Topologist\w+)`", MANUAL, re.MULTILINE)) == RULES.keys()


def test_queries_use_only_labels_that_their_metrics_have():
    for title, query in (RULES | PANELS).items():
        known = {label for name in metrics_in(query) & LISTED.keys() for label in LISTED[name][1]}
        assert labels_in(query) <= known, title


def test_prometheus_evaluates_every_query_on_a_real_fleet(api, prometheus, topology):
    broken = example.cluster("broken", classRef={"name": "absent"})
    policy = {"apiVersion": "topologist.dev/v1alpha1", "kind": "RolloutPolicy", "metadata": {"name": "fleet"}}
    api.create_all([*example.class_objects(), example.cluster(), broken, {**policy, "spec": {"classes": ["other"]}}])
    topology().reconciled()
    topology().set_variables(image="noble")

    # With two replicas, a query that counted both would give twice these.
    for title, value in {"Clusters": 2, "Failing": 1, "Upgrading": 0, "Leaders": 1, "Halted rollouts": 0}.items():
        eventually(lambda title=title, value=value: prometheus.values(PANELS[title]) == [value])
    eventually(lambda: prometheus.values(PANELS["Rotations in the last hour"])[0] > 0)
    eventually(lambda: {title for title in PANELS if not prometheus.values(PANELS[title])} <= {"Failed writes"})
    eventually(lambda: [alert for alert in RULES if prometheus.values(RULES[alert])] == ["TopologistClustersFailing"])
    assert prometheus.values(RULES["TopologistClustersFailing"]) == [1]
    assert [rule["health"] for rule in prometheus.get("rules")["groups"][0]["rules"]] == ["ok"] * len(RULES)
    metric, label = re.fullmatch(r"label_values\((\w+), (\w+)\)", DASHBOARD["templating"]["list"][1]["query"]).groups()
    assert prometheus.get(f"label/{label}/values", **{"match[]": metric}) == ["topologist", "topologist-observer"]

    # Metadata also names a metric that has no series yet.
    exported = {name: about[0]["type"] for name, about in prometheus.get("metadata").items()}
    assert {name for query in (RULES | PANELS).values() for name in metrics_in(query)} <= exported.keys()
    ours = {name: kind for name, kind in exported.items() if name.startswith("topologist_")}
    assert ours.items() <= {(name, kind) for name, (kind, _) in LISTED.items()}
    for series in prometheus.get("series", **{"match[]": '{__name__=~"topologist_.*"}'}):
        name = re.sub("_(bucket|sum|count)$", "", series.pop("__name__"))
        assert series.keys() - TARGET_LABELS == LISTED[name][1], name


def test_series_do_not_grow_with_the_fleet_unless_asked_for(api, controller, topology):
    names = [f"needle-{number}" for number in range(3)]
    api.create_all([*example.class_objects(), *map(example.cluster, names)])
    plain, detailed = controller(ready=False), controller("--observe", "--per-cluster-metrics")
    for name in names:
        topology(name).reconciled()
    assert not [sample for sample in plain.samples() if re.search(f"needle|{api.namespace}", str(sample.labels))]
    for name in names:
        eventually(lambda name=name: detailed.metric("topologist_cluster_condition", cluster=name, status="True") == 1)

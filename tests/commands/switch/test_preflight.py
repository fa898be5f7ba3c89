from types import SimpleNamespace

import pytest

from api.errors import UserError
from reconciler.commands.switch.preflight import check_version, choose
from reconciler.sources.managers import ManagerProcess
from tests.support import example
from tests.support.switch import GATE_ON, core_deployment

FOUND = SimpleNamespace(clusters=[example.cluster("a", home, labels={"stage": "dev"}) for home in ("east", "west")])


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ([], "give one of these"),
        (["a", "--all"], "give one of these"),
        (["a", "-l", "stage=dev"], "give one of these"),
        (["--all", "-n", "east"], "takes no namespace"),
        (["a", "-A"], "-A goes with -l"),
    ],
)
def test_flags_that_do_not_go_together(command, arguments, words):
    with pytest.raises(UserError, match=words):
        command("switch", "to-topologist", *arguments)


@pytest.mark.parametrize(
    ("names", "selector", "namespace", "outcome"),
    [
        (["a", "west/a", "a"], None, "east", {"east", "west"}),
        ([], "stage=dev", "west", {"west"}),
        ([], "stage", None, {"east", "west"}),
        (["a", "b"], None, "east", "Cluster east/b does not exist"),
        ([], "stage=dev", "north", "in namespace north; -A looks in all"),
        ([], " ", "east", "the selector is empty"),
        ([], "stage in dev", "east", "cannot read"),
    ],
)
def test_which_clusters_are_chosen(names, selector, namespace, outcome):
    if isinstance(outcome, set):
        assert {ref.namespace for ref in choose(FOUND, names, selector, namespace)} == outcome
    else:
        with pytest.raises(UserError, match=outcome):
            choose(FOUND, names, selector, namespace)


@pytest.mark.parametrize(
    ("image", "stated", "by_cluster", "words"),
    [
        ("example.com:5000/capi:v1.14.0", None, True, ""),
        ("capi:v1.14.0@sha256:0123", None, True, ""),
        ("capi@sha256:0123", "1.14.0", True, ""),
        ("capi:v1.14.3", None, False, ""),
        ("capi:v1.14.3", None, True, "checked only against"),
        ("capi:v1.14.0-rc.1", None, True, "checked only against"),
        ("capi:v1.15.0", None, False, "checked only against"),
        ("capi:main", "v1.13.2", True, "checked only against"),
        ("capi:main", None, False, "give it with --upstream-version"),
        ("capi:v1.15.0", "v1.14.0", True, "--upstream-version is v1.14.0, but"),
    ],
)
def test_which_releases_are_refused(image, stated, by_cluster, words):
    obj = core_deployment(GATE_ON)
    obj["spec"]["template"]["spec"]["containers"][0]["image"] = image
    try:
        check_version(ManagerProcess.of(obj), stated, by_cluster=by_cluster)
        refusal = ""
    except UserError as error:
        refusal = str(error)
    assert words in refusal if words else not refusal

"""`plan --base` with the real Git, `--live` on a real API server, and flags that have no effect."""

import shutil

import pytest

from api.errors import UserError
from tests.support import example
from tests.support.previews import CLASS, DEMO, MACHINES, SIZE, WORKER_TEMPLATE, changed, inputs, resource_versions
from tests.support.repository import Repository, folder_of

PROD = "-k", "clusters/prod"
TEMPLATES = "class/templates.yaml"


@pytest.fixture
def since(command):
    return lambda ref, *paths: command("plan", *(paths or PROD), "--base", ref, "-o", "json")


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_the_branchs_own_changes_are_planned_and_nothing_is_written(repo, since, monkeypatch):
    repo.write(".gitattributes", "class export-ignore\n")
    repo.commit()
    repo.git("branch", "mine")
    repo.edit("clusters/prod/prod-eu.yaml", "replicas: 6", "replicas: 60")
    repo.commit()
    repo.git("switch", "mine")
    repo.edit(TEMPLATES, "size: medium", "size: small")
    repo.commit()
    repo.edit("clusters/prod/prod-us.yaml", "replicas: 10", "replicas: 11")
    before = contents(repo.folder)
    monkeypatch.chdir("clusters")
    monkeypatch.setenv("GIT_DIR", str(repo.folder / ".git"))  # As in a hook.

    result = since("main", "-k", "prod")

    assert result.machines == {"replaced": 6, "created": 1}
    assert "main has moved on since this branch left it" in result.json["notes"][0]
    assert contents(repo.folder) == before


def test_a_folder_that_comes_or_goes_is_said_to(repo, since):
    shutil.move("clusters/dev", "clusters/test")
    added, removed = since("main", "-k", "clusters/test"), since("main", "-k", "clusters/dev")
    assert (added.machines, removed.machines) == ({"created": 2}, {"deleted": 2})
    assert "clusters/test is not in main, so all in it counts as new" in added.json["notes"][0]
    assert "clusters/dev is only in main" in removed.json["notes"][0]


def test_a_submodule_is_read_as_it_was(repo, since, tmp_path):
    repo.git("submodule", "add", Repository(tmp_path / "classes").folder, "vendor")
    repo.edit("clusters/prod/kustomization.yaml", "../../class", "../../vendor/class")
    repo.commit()
    repo.edit(f"vendor/{TEMPLATES}", "size: medium", "size: small")
    repo.git("-C", "vendor", "commit", "--all", "--message=Smaller")
    assert since("main").machines == {"replaced": 6}


def test_a_fault_in_the_earlier_files_is_named_by_the_ref(repo, since):
    place = repo.edit("clusters/prod/prod-eu.yaml", "ubuntu-24.04", "debian")
    repo.write("broken.yaml", "kind: [")
    repo.commit()
    repo.git("checkout", "HEAD~", "clusters")
    repo.write("broken.yaml", "{apiVersion: v1, kind: List, items: []}")
    assert f"in the earlier files: main:{place}: " in since("main").cluster("prod-eu")["changes"][0]["cause"]
    with pytest.raises(UserError, match=r"^--base main: main:broken.yaml:\d"):
        since("main", "-f", "broken.yaml")


def test_what_git_cannot_give_gets_its_cause(repo, since, write, tmp_path, monkeypatch):
    outside = write(inputs().values())
    repo.write(".gitignore", "built.yaml")
    shutil.copy(outside, "built.yaml")
    for arguments, message in {
        ("mian",): "--base mian: the repository has no such commit",
        ("main", "--filename=-"): "no earlier version of standard input",
        ("main", "-f", "built.yaml"): "Git ignores built.yaml",
        ("main", "-k", "clusters/prd"): "is neither in the work tree nor in main",
        ("main", "-f", outside): "must be in a Git work tree",
        ("main", "-f", TEMPLATES, outside): "is outside the repository",
        ("main", *PROD, "--against", "class"): "both give the earlier side",
    }.items():
        with pytest.raises(UserError, match=message):
            since(*arguments)

    repo.git("switch", "--create", "mine")
    repo.commit()
    for flag, message in ("--single-branch", "no such commit"), ("--no-single-branch", "HEAD branched from"):
        repo.git("clone", "--depth=1", flag, repo.folder.as_uri(), tmp_path / flag)
        with pytest.raises(UserError, match=f"{message}.*git fetch --unshallow"):
            since("origin/main", "-k", tmp_path / flag / "clusters/prod")

    monkeypatch.setenv("PATH", folder_of(tmp_path / "empty"))
    with pytest.raises(UserError, match="--base: cannot run git"):
        since("main")


def test_a_flag_with_no_effect_is_warned_of(against, command, write):
    placed = {key: changed({key: obj}, {key: {"/metadata/namespace": "a"}})[key] for key, obj in inputs().items()}
    idle = {"--kubeconfig": "k", "--context": "c", "-n": "prod", "--group-by": "stage", "--unmask": "imgae"}
    assert against(None, *(f"{flag}={value}" for flag, value in idle.items()), before=placed).code == 0
    assert {line.split()[1] for line in command.err.splitlines()} == set(idle)
    assert "did you mean image?" in command.err

    against(None, "--unmask=image")
    assert command.err == ""
    against(None, "--unmask=image", "--show-values", "--extension-ca-file=ca", "--namespace=a", before=placed)
    assert {line.split()[1] for line in command.err.splitlines()} == {"--unmask", "--extension-ca-file"}
    against(None, "--extension=other=https://127.0.0.1:1")
    assert "--extension other has no effect" in command.err
    command("explain", "demo", "--show-values", "--context=c", "-f", write(inputs().values()))
    assert {line.split()[1] for line in command.err.splitlines()} == {"--show-values", "--context"}


def test_live_sees_what_pruning_would_delete(api, built, live, command, repo):
    kept = {"kustomize.toolkit.fluxcd.io/prune": "disabled"}
    stored = inputs(example.cluster(), example.cluster("old", annotations=kept), example.cluster("unlisted"))
    built(changed(stored, {"Cluster/old": {"/spec/topology/workers/machineDeployments/0/replicas": 7}}))
    namespace = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": api.namespace}}
    listed = {key: obj for key, obj in stored.items() if key != "Cluster/unlisted"} | {"Namespace": namespace}
    example.write(repo.folder / "all.yaml", [*listed.values(), example.cluster("never-applied")])
    repo.commit()
    versions = resource_versions(api)

    def without(*gone, edits=None):
        objects = [obj for key, obj in changed(listed, edits or {}).items() if key not in gone]
        example.write(repo.folder / "all.yaml", objects)
        return live("plan", "-f", "all.yaml", "--base", "main", "--live", "-o", "json", "--fail-on", "delete")

    result = without("Cluster/old", edits={WORKER_TEMPLATE: {SIZE: "huge"}})
    assert (result.code, result.machines) == (1, {"replaced": 4, "deleted": 10})
    assert [each["name"] for each in result.json["clusters"]] == ["demo", "unlisted", "old"]
    assert result.actions("unlisted") == {(MACHINES, "replaces machines")}
    assert "Flux keeps it" in result.cluster("old")["changes"][0]["cause"]

    for gone in WORKER_TEMPLATE, CLASS:
        result = without(gone, DEMO)
        assert (result.code, result.actions()) == (2, {("Cluster", "deletes")})
        assert gone.split("/")[0] in result.cluster("unlisted")["fails"]

    assert without("Namespace").machines == {"deleted": 20}
    assert live("plan", "-f", "all.yaml", "--live").code == 1
    assert "--live has no effect" in command.err
    assert resource_versions(api) == versions

"""Patches, and every way that a call can fail, as the commands that need no API server see them."""

import ssl
import subprocess
import sys

import pytest
import yaml
from aiohttp import web

from api.errors import UserError
from reconciler.commands.extension_flags import OfflineExtensions
from reconciler.core.gates import Gates
from reconciler.sandbox.certs import Authority
from reconciler.sources import files
from reconciler.sources.extensions.transport import MAX_ANSWER_BYTES
from reconciler.sources.files.fileset import FileSet
from tests.support import example
from tests.support.extension import HOOKS_VERSION, Extension, encoded, never, patching
from tests.support.extension_setup import FLAVOUR, LIFECYCLE, WORKER, class_using, inner_spec

MACHINE = "ExampleMachineTemplate"
AT = "/spec/template/spec"
HOOKS = ("GeneratePatches", "ValidateTopology", "DiscoverVariables")
AUTHORITY = Authority()


@pytest.fixture
def extension():
    with Extension(AUTHORITY) as started:
        started.serve("GeneratePatches", patching(MACHINE, size="huge"))
        started.serve("ValidateTopology")
        started.serve("DiscoverVariables", lambda request: {"variables": [FLAVOUR]})
        yield started


@pytest.fixture
def ca_file(tmp_path):
    path = tmp_path / "ca.crt"
    path.write_bytes(AUTHORITY.cert)
    return path


@pytest.fixture
def write(tmp_path, extension):
    def write(*more, hooks=HOOKS, **variables):
        cls = class_using(extension, *hooks, settings={"tier": "gold"})
        objects = [*example.templates(), cls, example.cluster(variables=variables), *more]
        return example.write(tmp_path / "input.yaml", objects)

    return write


@pytest.fixture
def drafts(extension, ca_file, write):
    """The desired objects by role."""

    def compute(*more, variables=None, **flags):
        documents = files.read([str(write(*more, **variables or {}))], namespace="default")
        flags = {"extension": (f"vendor={extension.url}",), "extension_ca_file": ca_file, **flags}
        with OfflineExtensions(**flags).answerer(documents) as answer:
            inputs = FileSet(documents, answer)
            plan = inputs.first_plan(inputs.clusters()[0], Gates())
        return {str(role): draft for role, draft in plan.desired.items()}

    return compute


def test_render_calls_the_patch_hooks_and_no_other(cli, extension, ca_file, write):
    for hook in LIFECYCLE:
        extension.serve(hook)
    result = cli("render", "-f", write(), f"--extension=vendor={extension.url}", f"--extension-ca-file={ca_file}")
    assert result.returncode == 0, result.stderr
    objects = list(yaml.safe_load_all(result.stdout))
    assert [inner_spec(obj)["size"] for obj in objects if obj["kind"] == MACHINE] == ["huge", "huge"]
    assert {"name": "flavour", "value": "mild"} in objects[0]["spec"]["topology"]["variables"]
    assert [call.path.removeprefix(f"/{HOOKS_VERSION}/") for call in extension.calls] == [
        "discovery?timeout=10s",
        *(f"{hook}/{hook}?timeout=10s" for hook in ("discovervariables", "generatepatches", "validatetopology")),
    ]


def test_render_without_the_extension_names_the_patch_and_prints_nothing(cli, extension, write):
    result = cli("render", "-f", write(extension.config(), hooks=["GeneratePatches"]))
    assert result.returncode != 0
    assert result.stdout == ""
    assert "patch vendor: extension generatepatches.vendor is not available" in result.stderr
    assert "--extension vendor=URL" in result.stderr
    assert not extension.calls


def test_plan_and_explain_attribute_a_field_to_the_extension(cli, extension, ca_file, write, tmp_path):
    for hook in LIFECYCLE:
        extension.serve(hook)
    before = example.write(tmp_path / "before.yaml", [*example.class_objects(), example.cluster()])
    after, named = (
        write(hooks=["GeneratePatches"]),
        (f"--extension=vendor={extension.url}", f"--extension-ca-file={ca_file}"),
    )
    for command in ("plan", "--against", before), ("explain", "demo", WORKER, "size"):
        result = cli(*command, "-f", after, *named)
        assert "generatepatches.vendor" in result.stdout, result
        result = cli(*command, "-f", after)
        assert result.returncode > 0
        assert "patch vendor" in result.stdout + result.stderr
    assert {call.hook for call in extension.calls} == {"Discovery", "GeneratePatches"}


def test_render_loads_no_http_client_unless_an_extension_is_named():
    code = "import sys, reconciler.commands.render as r; r.NO_EXTENSIONS.answerer(); sys.exit('aiohttp' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def test_an_extension_config_in_the_files_gives_its_settings_and_ca(drafts, extension):
    drafts(extension.config(settings={"tier": "plain", "site": "east"}), extension_ca_file=None)
    (request,) = extension.requests("GeneratePatches")
    assert (request["apiVersion"], request["kind"]) == (HOOKS_VERSION, "GeneratePatchesRequest")
    assert request["settings"] == {"tier": "gold", "site": "east"}
    assert [variable["name"] for variable in request["variables"]] == ["flavour", "builtin"]
    assert extension.requests("Discovery") == [{"apiVersion": HOOKS_VERSION, "kind": "DiscoveryRequest"}]


def test_a_change_of_settings_is_refused_rather_than_shown_as_no_change(cli, extension, write, tmp_path):
    before = write(extension.config(settings={"site": "east"})).rename(tmp_path / "before.yaml")
    after = write(extension.config(settings={"site": "west"}))
    result = cli("plan", "--against", before, "-f", after, f"--extension=vendor={extension.url}")
    assert result.returncode > 0
    assert "two sets of settings" in result.stdout + result.stderr


def test_a_forwarded_port_is_checked_against_the_name_of_the_service(drafts, extension):
    config = extension.config()
    config["spec"]["clientConfig"] = {"service": {"namespace": "n", "name": "s"}, "caBundle": encoded(AUTHORITY.cert)}
    with pytest.raises(UserError, match=r"not valid for 's\.n\.svc'"):
        drafts(config, extension_ca_file=None)


@pytest.mark.parametrize(
    ("patch", "expected"),
    [
        pytest.param({"spec": {"template": {"spec": {"size": None, "disks": []}}}}, {"disks": []}, id="merge"),
        pytest.param(
            [
                {"op": "test", "path": f"{AT}/disks/0", "value": {"sizeGiB": 100}},
                {"op": "copy", "from": f"{AT}/disks/0", "path": f"{AT}/disks/-"},
                {"op": "replace", "path": f"{AT}/disks/1/sizeGiB", "value": 5},
                {"op": "remove", "path": f"{AT}/disks/0"},
                {"op": "add", "path": f"{AT}/tags", "value": {}},
                {"op": "move", "from": f"{AT}/size", "path": f"{AT}/tags/was"},
            ],
            {"disks": [{"sizeGiB": 5}], "tags": {"was": "large"}},
            id="all six operations",
        ),
    ],
)
def test_a_patch_is_applied_and_attributed(drafts, extension, patch, expected):
    def workers_only(request):
        items = [item for item in request["items"] if item["holderReference"]["kind"] == "MachineDeployment"]
        return patching(MACHINE, patch)({"items": items})

    extension.serve("GeneratePatches", workers_only)
    worker = drafts()[WORKER]
    assert inner_spec(worker.object) == {"image": "ubuntu-22.04", **expected}
    by_extension = {write.path[3]: write.op for write in worker.writes if write.source.extension}
    assert by_extension.keys() == {"size", *expected}
    assert by_extension["size"] == "remove"
    assert {write.source.extension for write in worker.writes} == {"", "generatepatches.vendor"}


def _item(**fields):
    return lambda request: {"items": [{"uid": request["items"][0]["uid"], "patchType": "JSONPatch", **fields}]}


def _body(text, **options):
    return lambda request: web.Response(body=text, **options)


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (never, "no answer within 1s"),
        (_body(b"hunter2-secret", status=500), "HTTP 500"),
        (_body(b"", status=307, headers={"Location": "/elsewhere"}), "redirects are not followed"),
        (_body(b"<html>"), "not a JSON object"),
        (_body(b"[" * 100_000), "not a JSON object"),
        (lambda request: web.Response(body=b" " * (MAX_ANSWER_BYTES + 1)), "larger than 16 MiB"),
        (_body(b"{}"), "neither Success nor Failure"),
        (lambda request: {"message": 5}, "message must be a string"),
        (lambda request: {"status": "Failure", "message": "hunter2-secret is weak"}, "Failure: *** is weak"),
        (lambda request: {"status": "Failure", "message": "no image noble-private"}, "Failure: no image ***"),
        (lambda request: {"items": {"a": 1}}, "not a list"),
        (lambda request: {"items": [7]}, "uid that was not in the request"),
        (_item(patch="!"), "not JSON in base64"),
        (_item(patch=encoded({"a": 1})), "neither a JSONPatch list"),
        (_item(patch=encoded([]), patchType="Strategic"), "neither a JSONPatch list"),
        (_item(patch=encoded([{"op": "remove", "path": "/spec/template/x-HUNTER2"}])), "/spec/template/*** does not"),
        (_item(patch=encoded([{"op": "remove", "path": "/spec/hunter2-secret"}])), "/spec/*** does not exist"),
        (_item(patch=encoded([{"op": "copy", "path": "/spec/a"}])), "a path must start with /"),
        (_item(patch=encoded([{"op": "copy", "from": "/spec", "path": f"/spec/{n}"} for n in range(40)])), "larger"),
        (_item(patch=encoded([{"op": "add", "path": "/spec/template/metadata", "value": {"labels": 1}}])), "strings"),
    ],
)
def test_a_bad_answer_names_the_extension_whatever_its_policy(drafts, extension, function, cause):
    extension.serve("GeneratePatches", function, timeoutSeconds=1 if function is never else 30, failurePolicy="Ignore")
    with pytest.raises(UserError) as caught:
        drafts(variables={"flavour": "hunter2-secret", "image": "noble-private"})
    assert cause in str(caught.value)
    assert "extension generatepatches.vendor " in str(caught.value)
    assert "hunter2" not in str(caught.value).lower()
    assert len(extension.requests("GeneratePatches")) == 1


def _offer(name="a", hook="GeneratePatches", version=HOOKS_VERSION, **fields):
    return {"name": name, "requestHook": {"apiVersion": version, "hook": hook}, **fields}


@pytest.mark.parametrize(
    ("handlers", "cause"),
    [
        ([_offer(), _offer()], "lists handler a twice"),
        ([_offer("a.b")], "handlers[0].name must match"),
        ([_offer(timeoutSeconds=31)], "timeoutSeconds must be at most 30"),
        ([_offer(failurePolicy="Maybe")], "failurePolicy must be"),
        ([_offer(hook="AfterLunch")], "unknown hook"),
        ([_offer(version="hooks.runtime.cluster.x-k8s.io/v9")], "unknown hook"),
        ([_offer("discovervariables", "UpdateMachine")], "is not a DiscoverVariables handler"),
    ],
)
def test_a_bad_list_of_handlers_is_refused(drafts, extension, handlers, cause):
    extension.serve("Discovery", lambda request: {"handlers": handlers})
    with pytest.raises(UserError) as caught:
        drafts()
    assert cause in str(caught.value)


def test_a_validator_sees_the_patched_templates_and_can_refuse(drafts, extension):
    extension.serve("ValidateTopology", lambda request: {"status": "Failure", "message": "too costly"})
    with pytest.raises(UserError, match=r"validatetopology\.vendor failed at ValidateTopology: .*too costly"):
        drafts()
    items = extension.requests("ValidateTopology")[0]["items"]
    assert {inner_spec(item["object"])["size"] for item in items if item["object"]["kind"] == MACHINE} == {"huge"}


def test_nothing_is_sent_to_a_server_that_is_not_trusted(drafts, extension, ca_file):
    ca_file.write_bytes(Authority("another").cert)
    for trusted in ca_file, None:
        with pytest.raises(UserError, match=r"the certificate of 127\.0\.0\.1:\d+ is not trusted"):
            drafts(extension_ca_file=trusted)
    assert not extension.calls


def test_a_dead_extension_is_named_with_its_address(drafts, extension):
    extension.stop()
    with pytest.raises(UserError, match=r"vendor failed at Discovery: cannot connect to 127\.0\.0\.1:\d+: Connection"):
        drafts()


def test_a_client_certificate_is_shown(drafts, extension, tmp_path):
    extension.tls.verify_mode = ssl.CERT_REQUIRED
    extension.tls.load_verify_locations(cadata=AUTHORITY.cert.decode())
    with pytest.raises(UserError, match="vendor failed at Discovery"):
        drafts()
    cert, key = AUTHORITY.client("topologist").write(tmp_path)
    worker = drafts(runtime_extension_client_cert_file=cert, runtime_extension_client_key_file=key)[WORKER]
    assert inner_spec(worker.object)["size"] == "huge"
    with pytest.raises(UserError, match="not a PEM certificate and its key"):
        drafts(runtime_extension_client_cert_file=key, runtime_extension_client_key_file=cert)
    with pytest.raises(UserError, match="go together"):
        drafts(runtime_extension_client_cert_file=cert)


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        (["https://127.0.0.1:1/?a=b"], "takes NAME=URL"),
        (["vendor=http://127.0.0.1:1"], "must be https://"),
        (["vendor=https://127.0.0.1:port"], "is not a URL"),
        (["vendor=https://127.0.0.1:1", "vendor=https://127.0.0.1:2"], "given twice"),
    ],
)
def test_a_bad_flag_is_refused(given, cause):
    with pytest.raises(UserError, match=cause), OfflineExtensions(extension=tuple(given)).answerer():
        pass

import asyncio
import base64
import json
import os
import sys
from datetime import UTC, datetime, timedelta

import pytest
import yaml

from api.errors import UserError
from reconciler.kube import credentials, exec_plugin
from reconciler.kube.client import Client
from reconciler.kube.config import from_untrusted, load
from reconciler.kube.errors import ApiError, Unreachable
from reconciler.sandbox.certs import Authority
from reconciler.sandbox.process import free_port
from reconciler.sandbox.server import write_kubeconfig
from tests.kube.helpers import CONFIG_MAPS, config_map, growth
from tests.support.waiting import eventually_async

EXEC_VERSION = "client.authentication.k8s.io/v1"


@pytest.fixture(autouse=True)
def isolated(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    for name in "KUBECONFIG", "KUBERNETES_SERVICE_HOST":
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def as_user(server, tmp_path, connect):
    return lambda entry: connect(write_kubeconfig(tmp_path / "config", server.url, server.authority, entry))


@pytest.fixture
def plugin(tmp_path):
    """Sets what a credential plugin prints, and returns the kubeconfig's entry for it."""
    script = tmp_path / "plugin"
    script.write_text('#!/bin/sh\necho "$KUBERNETES_EXEC_INFO" >> "$1"\ncat "$ANSWER"\n')
    script.chmod(0o700)

    def answer(**status):
        credential = {"apiVersion": EXEC_VERSION, "kind": "ExecCredential", "status": status}
        (tmp_path / "next").write_text(json.dumps(credential))
        (tmp_path / "next").replace(tmp_path / "answer")
        env = [{"name": "ANSWER", "value": str(tmp_path / "answer")}]
        command = {"command": "./plugin", "args": [str(tmp_path / "runs")], "env": env}
        return {"exec": {"apiVersion": EXEC_VERSION, "provideClusterInfo": True, **command}}

    return answer


def text(cluster=None, user=None, name="a", namespace=None, current=True):
    return yaml.safe_dump(
        {
            "current-context": name if current else "",
            "contexts": [{"name": name, "context": {"cluster": name, "user": name, "namespace": namespace}}],
            "clusters": [{"name": name, "cluster": {"server": "https://127.0.0.1:1", **(cluster or {})}}],
            "users": [{"name": name, "user": user}],
        }
    )


def inline(pair):
    return {"client-certificate-data": b64(pair.cert), "client-key-data": b64(pair.key)}


def b64(data):
    return base64.b64encode(data).decode()


async def whoami(client):
    review = await client.request("POST", "/apis/authentication.k8s.io/v1/selfsubjectreviews")
    return review["status"]["userInfo"]["username"]


async def becomes(client, name):
    async def is_named():
        return await whoami(client) == name

    return await eventually_async(is_named, timeout=20)


async def test_the_flag_beats_the_variable_which_beats_the_home_folder(tmp_path, monkeypatch):
    (tmp_path / ".kube").mkdir()
    for path, namespace in (".kube/config", None), ("listed", "listed"), ("flag", "flag"):
        (tmp_path / path).write_text(text(namespace=namespace))
    assert (await load(None, None)).namespace == "default"
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "listed"))
    assert (await load(None, None)).namespace == "listed"
    assert (await load(str(tmp_path / "flag"), None)).namespace == "flag"


async def test_the_first_file_to_set_anything_wins(tmp_path, monkeypatch):
    files = {
        "empty": "",
        "one": text(name="a", namespace="first", current=False),
        "two": text(name="a", namespace="second"),
        "three": text(name="b", namespace="third"),
    }
    for name, content in files.items():
        (tmp_path / name).write_text(content)
    monkeypatch.setenv("KUBECONFIG", os.pathsep.join(str(tmp_path / name) for name in ["missing", *files]))
    assert (await load(None, None)).namespace == "first"
    assert (await load(None, "b")).namespace == "third"
    with pytest.raises(UserError, match="no context named 'c'"):
        await load(None, "c")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
async def test_a_file_saved_on_windows_with_a_numeric_name_is_read(tmp_path, encoding):
    content = text(namespace="NAME").replace("NAME", "0123").replace("\n", "\r\n")
    (tmp_path / "config").write_bytes(content.encode(encoding))
    assert (await load(str(tmp_path / "config"), None)).namespace == "0123"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "cannot read .*config: No such file"),
        ("", "current-context is not set"),
        ("users:\n- token: 'hunter2\n  x", "line 3: not valid YAML"),
        ("a: !!bool hunter2", "not valid YAML"),
        ("hunter2", "top level: expected a map"),
        (text(user={"token": ["hunter2"]}), r"users\[0\].user.token: Input should be a valid string"),
        (text(user={"token": "hunter2\nX: y"}), "control character"),
        (text(user={"tokenFile": "absent"}), "cannot read .*absent"),
        (text(user={"client-key-data": "hunter2"}), "client-key-data: Base64"),
        (text(user={"client-key-data": b64(b"hunter2")}), "not a matching"),
        (text(user={"auth-provider": {"name": "oidc", "config": {"refresh-token": "hunter2"}}}), "is missing"),
        (text({"insecure-skip-tls-verify": True, "certificate-authority-data": b64(Authority().cert)}), "remove one"),
        (text(user={"auth-provider": {"name": "azure"}}), "auth-provider 'azure' is not supported"),
        (text(user={"exec": {"apiVersion": EXEC_VERSION, "command": "./absent"}}), "absent cannot be run"),
        (text(user={"exec": {"apiVersion": EXEC_VERSION, "command": "false"}}), "exited with status 1"),
        (text(user={"exec": {"apiVersion": EXEC_VERSION, "command": "echo", "args": ["hunter2"]}}), "did not print"),
        (text({"certificate-authority-data": b64(b"hunter2")}), "not a PEM certificate"),
        (text({"certificate-authority-data": b64(b"\xff\xfe")}), "not a PEM certificate"),
        (text({"server": ""}), "the server is not an http or https URL"),
        (text({"proxy-url": "socks4://me:hunter2@127.0.0.1:1"}), "the proxy is not an http, https, socks5"),
    ],
    ids=lambda value: "" if value is None or "\n" in value else value,
)
async def test_a_bad_kubeconfig_gets_one_line_with_no_credential(tmp_path, content, message):
    if content is not None:
        (tmp_path / "config").write_text(content)
    with pytest.raises(UserError, match=message) as error:
        await load(str(tmp_path / "config"), None)
    assert "hunter2" not in str(error.value)
    assert "\n" not in str(error.value)


async def test_no_kubeconfig_at_all_names_the_flag():
    with pytest.raises(UserError, match="--kubeconfig"):
        await load(None, None)


@pytest.mark.parametrize(
    ("host", "no_proxy", "proxied"),
    [
        ("api.example.test", "", True),
        ("api.example.test", "other.test, .example.test", False),
        ("api.example.test", "ample.test", True),
        ("192.0.2.1", "192.0.2.0/24", False),
        ("192.0.2.1", "192.0.3.0/24", True),
        ("192.0.2.1", "*", False),
        ("127.0.0.1", "", False),
    ],
)
def test_the_proxy_comes_from_the_environment(monkeypatch, host, no_proxy, proxied):
    monkeypatch.setenv("https_proxy", "127.0.0.1:1")
    monkeypatch.setenv("no_proxy", no_proxy)
    assert bool(from_untrusted(text({"server": f"https://{host}"}).encode()).proxy) == proxied


async def test_no_credential_would_cross_a_network_in_the_clear():
    connection = from_untrusted(text({"server": "http://api.example.test"}, {"token": "hunter2"}).encode())
    assert (await connection.credentials.current()).headers == ()


async def test_a_token_and_impersonation(as_user, server):
    assert await whoami(await as_user({"token": server.token})) == "admin"
    assert await whoami(await as_user({"token": server.token, "as": "alice", "as-groups": ["a", "b"]})) == "alice"
    with pytest.raises(ApiError, match="401 Unauthorized"):
        await whoami(await as_user({"token": "wrong"}))


async def test_a_token_file_is_read_again_after_a_401(as_user, server, tmp_path):
    (tmp_path / "token").write_text("expired\n")
    client, changes = await as_user({"tokenFile": "token"}), growth("credential_refreshes_total", result="changed")
    (tmp_path / "token").write_text(f"{server.token}\n")
    assert await whoami(client) == "admin"
    assert changes() == 1


async def test_certificate_files_rotate_and_half_a_rotation_does_no_harm(as_user, server, tmp_path, monkeypatch):
    monkeypatch.setattr(credentials, "REREAD_SECONDS", 0)
    monkeypatch.setattr(credentials, "MIN_REFRESH_SECONDS", 0)
    server.authority.client("alice").write(tmp_path)
    client = await as_user({"client-certificate": "tls.crt", "client-key": "tls.key"})
    assert await whoami(client) == "alice"
    successor, failures = server.authority.client("bob"), growth("credential_refreshes_total", result="failed")
    (tmp_path / "tls.crt").write_bytes(successor.cert)
    assert await whoami(client) == "alice"
    assert failures() == 1
    successor.write(tmp_path)
    assert await whoami(client) == "bob"


async def test_a_plugin_runs_once_for_many_requests_and_again_after_a_401(as_user, plugin, server, tmp_path):
    client = await as_user(plugin(token="revoked"))
    plugin(token=server.token)
    assert await asyncio.gather(*(whoami(client) for _ in range(5))) == ["admin"] * 5
    runs = [json.loads(line) for line in (tmp_path / "runs").read_text().splitlines()]
    assert [run["spec"]["cluster"]["server"] for run in runs] == [server.url] * 2


async def test_a_plugin_s_certificate_is_replaced_when_it_expires(as_user, plugin, server):
    def issue(name):
        pair, expiry = server.authority.client(name), (datetime.now(UTC) + timedelta(seconds=1)).isoformat()
        return plugin(
            clientCertificateData=pair.cert.decode(), clientKeyData=pair.key.decode(), expirationTimestamp=expiry
        )

    client = await as_user(issue("alice"))
    assert await whoami(client) == "alice"
    issue("bob")
    assert await becomes(client, "bob")


async def test_a_plugin_that_hangs_is_stopped(as_user, monkeypatch):
    monkeypatch.setattr(exec_plugin, "TIMEOUT", 0.1)
    command = {"command": sys.executable, "args": ["-c", "import signal; signal.pause()"]}
    with pytest.raises(UserError, match="did not finish"):
        await as_user({"exec": {"apiVersion": EXEC_VERSION, **command}})


async def test_in_a_pod_the_service_account_is_used_and_its_token_rotates(connect, server, user, tmp_path, monkeypatch):
    monkeypatch.setattr(credentials, "REREAD_SECONDS", 0)
    monkeypatch.setattr(credentials, "MIN_REFRESH_SECONDS", 0)
    account = user()
    for name, content in ("token", account.token), ("ca.crt", server.authority.cert.decode()), ("namespace", "home"):
        (tmp_path / name).write_text(content)
    monkeypatch.setenv("TOPOLOGIST_SERVICE_ACCOUNT_DIR", str(tmp_path))
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", str(server.port))
    client = await connect(None)
    assert (await whoami(client), client.connection.namespace) == (account.name, "home")
    (tmp_path / "token").write_text(server.token)
    assert await whoami(client) == "admin"


async def test_the_server_s_certificate_is_checked(server):
    async def ask(**cluster):
        async with Client(from_untrusted(text({"server": server.url, **cluster}, entry).encode())) as client:
            return await whoami(client)

    entry, trusted = (
        inline(server.authority.client("alice")),
        {"certificate-authority-data": b64(server.authority.cert)},
    )
    assert await ask(**trusted) == "alice"
    assert await ask(**{"insecure-skip-tls-verify": True}) == "alice"
    for cluster in {"certificate-authority-data": b64(Authority().cert)}, {**trusted, "tls-server-name": "other"}:
        with pytest.raises(Unreachable, match="its certificate is not trusted"):
            await ask(**cluster)


async def test_a_write_that_found_no_server_was_not_written():
    async with Client(from_untrusted(text({"server": f"https://127.0.0.1:{free_port()}"}).encode())) as client:
        with pytest.raises(Unreachable, match="connection refused") as error:
            await client.create(CONFIG_MAPS, config_map("default", "a"))
    assert not error.value.maybe_written


@pytest.mark.parametrize(
    ("cluster", "entry"),
    [
        ({}, {"exec": {"apiVersion": EXEC_VERSION, "command": "true"}}),
        ({}, {"auth-provider": {"name": "oidc"}}),
        ({}, {"tokenFile": "token"}),
        ({}, {"client-certificate": "tls.crt"}),
        ({}, {"client-key": "tls.key"}),
        ({"certificate-authority": "ca.crt"}, {}),
    ],
)
def test_an_untrusted_kubeconfig_may_not_run_or_read_anything(cluster, entry):
    with pytest.raises(UserError, match=f"only inline credentials .* not {next(iter(cluster | entry))}$"):
        from_untrusted(text(cluster, entry).encode())


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"#" * 2**20, "larger than"),
        (b"[" * 900, "not valid YAML"),
        (b"a: b\n" * 500, "more than 1000 YAML tokens"),
        (b"a: &a [x]\nusers: *a", "aliases"),
    ],
    ids=["size", "nesting", "tokens", "aliases"],
)
def test_an_untrusted_kubeconfig_has_limits(content, message):
    with pytest.raises(UserError, match=message):
        from_untrusted(content)

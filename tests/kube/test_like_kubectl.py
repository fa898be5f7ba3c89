"""Kubeconfig forms that kubectl connects with. Each is given to both clients."""

import asyncio
import base64
import json
import os
import pty
import ssl
import subprocess
import sys
import time
from contextlib import closing, suppress
from datetime import UTC, datetime, timedelta

import pytest
from aiohttp import web
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from api.errors import UserError
from reconciler.kube import credentials
from reconciler.kube.client import Client
from reconciler.kube.config import load
from reconciler.kube.errors import Unreachable
from reconciler.sandbox.certs import KeyPair
from reconciler.sandbox.tools import kubernetes_bin
from tests.kube.test_config import EXEC_VERSION, b64, text, whoami
from tests.support.background import Background

PEM = serialization.Encoding.PEM
CONNECT = "import asyncio, sys; from reconciler.kube.config import load; asyncio.run(load(sys.argv[1], None))"


def kubectl(path, *args):
    argv = [kubernetes_bin() / "kubectl", f"--kubeconfig={path}", f"--cache-dir={path.parent}/cache", *args]
    return subprocess.run(argv, stdin=subprocess.DEVNULL, env={}, capture_output=True, text=True, check=False)


def jwt(lifetime, **claims):
    payload = json.dumps({"exp": int(time.time()) + lifetime, "name": "???>>>", **claims}).encode()
    return f"e30.{base64.urlsafe_b64encode(payload).decode().rstrip('=')}.c2ln"


def oidc(token, issuer="https://127.0.0.1:1"):
    config = {"id-token": token, "refresh-token": "hunter2", "idp-issuer-url": issuer, "client-id": "a"}
    return {"auth-provider": {"name": "oidc", "config": config}}


class Intermediate:
    """An authority that a root has signed, with the one method that a test server needs."""

    def __init__(self):
        root, self._key = (ec.generate_private_key(ec.SECP256R1()) for _ in range(2))
        self.cert = self._sign("intermediate", self._key, "root", root, x509.BasicConstraints(True, None))

    def serving(self):
        key, names = ec.generate_private_key(ec.SECP256R1()), x509.SubjectAlternativeName([x509.DNSName("api.test")])
        pem = key.private_bytes(PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
        return KeyPair(self._sign("server", key, "intermediate", self._key, names), pem)

    def _sign(self, subject, key, issuer, issuer_key, extension):
        now, names = datetime.now(UTC), [x509.Name.from_rfc4514_string(f"CN={each}") for each in (issuer, subject)]
        validity = now - timedelta(hours=1), now + timedelta(hours=1)
        builder = x509.CertificateBuilder(*names, key.public_key(), x509.random_serial_number(), *validity)
        return builder.add_extension(extension, critical=False).sign(issuer_key, hashes.SHA256()).public_bytes(PEM)


@pytest.fixture
def echo(tmp_path):
    """Writes a kubeconfig for a server under an intermediate authority, which answers with the Authorization sent."""

    async def handle(request):
        return web.json_response({"path": request.path, "authorization": request.headers.get("Authorization")})

    authority = Intermediate()
    with Background(handle, authority) as server:

        def write(user, **cluster):
            trust = {"certificate-authority-data": b64(authority.cert), "tls-server-name": "api.test"}
            (tmp_path / "config").write_text(text({"server": server.url, **trust, **cluster}, user))
            return tmp_path / "config"

        write.port = int(server.url.rpartition(":")[2])
        yield write


@pytest.mark.parametrize(
    "user",
    [
        pytest.param({"token": "a"}, id="a token"),
        pytest.param({"username": "a", "password": "b:c"}, id="a password"),
        pytest.param({"token": "a", "tokenFile": "token"}, id="a token file beats a token"),
        pytest.param({"token": "a", "tokenFile": "absent"}, id="a token stands in for a missing file"),
        pytest.param(oidc(jwt(86400)), id="an id-token"),
        pytest.param({"token": "a", **oidc(jwt(86400))}, id="a token beats an id-token"),
    ],
)
async def test_under_an_intermediate_authority_we_send_what_kubectl_sends(echo, tmp_path, user):
    (tmp_path / "token").write_text("filed\n")
    path = echo(user)
    theirs = kubectl(path, "get", "--raw=/echo")
    assert not theirs.returncode, theirs.stderr
    async with Client(await load(str(path), None)) as client:
        assert await client.request("GET", "/echo") == json.loads(theirs.stdout)


async def socks_proxy(port, asked):
    """Starts a SOCKS5 proxy with the password `p@ss`, which records each name and leads it to that loopback port."""

    async def copy(reader, writer):
        with closing(writer), suppress(OSError):
            while data := await reader.read(2**16):
                writer.write(data)

    async def serve(reader, writer):
        async def counted(skipped):
            return await reader.readexactly((await reader.readexactly(skipped + 1))[-1])

        await counted(1)
        writer.write(b"\5\2")
        if (await counted(1), await counted(0)) != (b"me", b"p@ss"):
            writer.write(b"\1\1")
            return writer.close()
        writer.write(b"\1\0")
        asked.append((await counted(4), int.from_bytes(await reader.readexactly(2))))
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", port)
        writer.write(b"\5\0\0\1" + bytes(6))
        return await asyncio.gather(copy(reader, far_writer), copy(far_reader, writer))

    return await asyncio.start_server(serve, "127.0.0.1")


async def test_a_socks_proxy_resolves_the_name_and_the_server_is_still_verified(echo):
    asked = []
    async with await socks_proxy(echo.port, asked) as proxy:

        def through(password="p%40ss", name="api.test"):
            url = f"socks5://me:{password}@127.0.0.1:{proxy.sockets[0].getsockname()[1]}"
            return echo({"token": "a"}, server="https://inner.test:6443", **{"proxy-url": url, "tls-server-name": name})

        async def get(path):
            async with Client(await load(str(path), None)) as client:
                return await client.request("GET", "/echo")

        theirs = await asyncio.to_thread(kubectl, through(), "get", "--raw=/echo")
        assert await get(through()) == json.loads(theirs.stdout)
        assert asked == [(b"inner.test", 6443)] * 2
        with pytest.raises(Unreachable, match="the SOCKS proxy refused"):
            await get(through(password="hunter2"))
        with pytest.raises(Unreachable, match="certificate is not trusted"):
            await get(through(name="other.test"))


async def test_a_server_that_is_its_own_authority_is_trusted(server, tmp_path):
    leaf = ssl.get_server_certificate(("127.0.0.1", server.port)).encode()
    path = tmp_path / "config"
    path.write_text(text({"server": server.url, "certificate-authority-data": b64(leaf)}, {"token": server.token}))
    assert not kubectl(path, "get", "--raw=/version").returncode
    async with Client(await load(str(path), None)) as client:
        assert await whoami(client) == "admin"


async def test_the_real_server_takes_an_id_token_as_it_is(server, tmp_path):
    trust = {"server": server.url, "certificate-authority-data": b64(server.authority.cert)}
    (tmp_path / "config").write_text(text(trust, oidc(server.token)))
    async with Client(await load(str(tmp_path / "config"), None)) as client:
        assert await whoami(client) == "admin"


async def test_an_expired_id_token_is_left_to_kubectl_and_its_successor_is_picked_up(echo, proxy, monkeypatch):
    monkeypatch.setattr(credentials, "REREAD_SECONDS", 0)
    monkeypatch.setattr(credentials, "MIN_REFRESH_SECONDS", 0)
    with pytest.raises(UserError, match="has expired; refresh it with kubectl"):
        await load(str(echo(oidc(jwt(-60), issuer=proxy.url))), None)
    assert not proxy.requests

    async with Client(await load(str(echo(oidc(jwt(60)))), None)) as client:
        echo(oidc(successor := jwt(3600)))
        assert (await client.request("GET", "/"))["authorization"] == f"Bearer {successor}"


@pytest.fixture
def prompting(tmp_path):
    """Writes a kubeconfig whose plugin records what it is told, and the line that it reads."""
    credential = json.dumps({"apiVersion": EXEC_VERSION, "kind": "ExecCredential", "status": {"token": "a"}})
    script = f"read line; echo \"$line $KUBERNETES_EXEC_INFO\" > {tmp_path}/run; echo '{credential}'"

    def write(mode):
        plugin = {"apiVersion": EXEC_VERSION, "command": "/bin/sh", "args": ["-c", script], "interactiveMode": mode}
        (tmp_path / "config").write_text(text(user={"exec": plugin}))
        return tmp_path / "config"

    return write


@pytest.mark.parametrize(("mode", "interactive"), [("IfAvailable", True), ("Always", True), ("Never", False)])
def test_a_plugin_gets_the_terminal_as_its_mode_says(prompting, tmp_path, mode, interactive):
    ours, theirs = pty.openpty()
    os.write(ours, b"typed\n")
    subprocess.run([sys.executable, "-c", CONNECT, prompting(mode)], stdin=theirs, check=True, timeout=60)
    for end in ours, theirs:
        os.close(end)
    line, request = (tmp_path / "run").read_text().split(" ", 1)
    assert (line == "typed", json.loads(request)["spec"]["interactive"]) == (interactive, interactive)


async def test_without_a_terminal_only_a_plugin_that_needs_one_fails(prompting, tmp_path, monkeypatch):
    monkeypatch.setattr(os, "isatty", lambda _: False)
    await load(str(prompting("IfAvailable")), None)
    assert '"interactive":false' in (tmp_path / "run").read_text()
    with pytest.raises(UserError, match="standard input is not a terminal"):
        await load(str(prompting("Always")), None)
    assert "not a terminal" in kubectl(prompting("Always"), "get", "--raw=/").stderr

"""Who may read the metrics, and how they travel."""

import asyncio
import ssl
from collections import Counter
from http import HTTPStatus

import pytest

from api.errors import UserError
from reconciler.commands.run.flags import DiagnosticsFlags
from reconciler.controllers.diagnostics import access
from reconciler.controllers.diagnostics.endpoints import Address
from reconciler.kube import config
from reconciler.kube.client import Client
from reconciler.sandbox.certs import Authority
from reconciler.sandbox.controller import TOPOLOGIST, environment, http_get
from reconciler.sandbox.process import Process, free_port
from tests.deploy.pod import https_get
from tests.support.waiting import eventually, eventually_async

READS_METRICS = [{"nonResourceURLs": ["/metrics"], "verbs": ["get"]}]


class Clock:
    now = 0.0

    def __call__(self):
        return self.now


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def account(user):
    return user()


@pytest.fixture
async def reviewer(account, clock):
    async with Client(await config.load(str(account.kubeconfig), None)) as client:
        yield access.Reviewer(client, "/metrics", clock)


@pytest.mark.parametrize(
    ("address", "insecure", "protected"),
    [
        ("127.0.0.1:1", False, False),
        ("localhost:1", False, False),
        ("[::1]:1", False, False),
        (":1", False, True),
        ("0.0.0.0:1", False, True),
        ("[::]:1", False, True),
        ("192.0.2.1:1", False, True),
        ("127.0.0.1.example.com:1", False, True),
        (":1", True, False),
    ],
)
def test_metrics_are_protected_off_loopback(address, insecure, protected):
    tls = DiagnosticsFlags(insecure_diagnostics=insecure).tls(Address.parse("--flag", address))
    assert (tls is not None) == protected


@pytest.mark.parametrize("text", ["", "8443", "host", "host:", "host:http", ":65536", ":-1"])
def test_a_bad_address_is_refused(text):
    with pytest.raises(UserError, match=r"--flag: .* is not HOST:PORT"):
        Address.parse("--flag", text)


def test_a_certificate_is_never_ignored(tmp_path):
    address = Address.parse("--flag", "127.0.0.1:1")
    with pytest.raises(UserError, match=r"tls\.crt.*No such file"):
        DiagnosticsFlags(diagnostics_cert_dir=tmp_path).tls(address)
    with pytest.raises(UserError, match="cannot go together"):
        DiagnosticsFlags(diagnostics_cert_dir=tmp_path, insecure_diagnostics=True).tls(address)


def test_off_loopback_it_signs_a_certificate_and_wants_a_token_that_may_read(user, account, namespace, stack, tmp_path):
    port, health = free_port(), free_port()
    flags = f"--diagnostics-address=0.0.0.0:{port}", f"--health-addr=127.0.0.1:{health}", f"--namespace={namespace}"
    running = Process("run", [*TOPOLOGIST, "run", *flags], tmp_path / "log", environment(account.kubeconfig))
    stack.enter_context(running)
    reader, stranger = user(READS_METRICS), user([])
    eventually(lambda: running.check() or http_get(health, "/readyz")[0] == 200)
    tls = ssl.create_default_context(cadata=ssl.get_server_certificate(("127.0.0.1", port)))
    tls.check_hostname = False

    assert http_get(port, "/metrics")[0] == 0
    assert https_get(port, "/metrics", tls) == (401, "Unauthorized")
    assert https_get(port, "/metrics", tls, "made-up") == (401, "Unauthorized")
    assert https_get(port, "/metrics", tls, stranger.token) == (403, "Forbidden")
    status, text = https_get(port, "/metrics", tls, reader.token)
    assert status == 200
    assert "topologist_cache_objects" in text
    assert http_get(health, "/metrics")[0] == 404
    assert running.stop() == 0
    assert not [token for token in (reader.token, stranger.token, "made-up") if token in running.logs]


def test_a_renewed_certificate_is_served_without_a_restart(server, controller, tmp_path):
    old, new = Authority("old"), Authority("new")
    old.serving().write(tmp_path)
    running = controller(f"--diagnostics-cert-dir={tmp_path}")
    assert https_get(running.metrics_port, "/metrics", old.client_context(), server.token)[0] == 200
    new.serving().write(tmp_path)
    assert https_get(running.metrics_port, "/metrics", new.client_context(), server.token)[0] == 200


@pytest.mark.parametrize("header", ["", "Bearer", "Bearer ", "Basic YTpi", "Bearer a b", "Bearer \udcff"])
async def test_a_malformed_header_is_refused_without_asking(header):
    assert await access.Reviewer(None, "/metrics").decision(header) == HTTPStatus.UNAUTHORIZED


async def test_a_verdict_is_asked_for_once_and_runs_out(api, user, account, reviewer, clock):
    reader = user(READS_METRICS)
    header = f"bearer {reader.token}"
    assert set(await asyncio.gather(*(reviewer.decision(header) for _ in range(20)))) == {HTTPStatus.OK}
    api.delete("ClusterRoleBinding", reader.account)
    clock.now += access.ALLOWED_SECONDS - 1
    assert await reviewer.decision(header) == HTTPStatus.OK
    await eventually_async(lambda: [r.resource for r in account.requests()] == ["tokenreviews", "subjectaccessreviews"])

    async def is_refused_later():
        clock.now += access.ALLOWED_SECONDS
        return await reviewer.decision(header) == HTTPStatus.FORBIDDEN

    await eventually_async(is_refused_later)


async def test_many_bad_tokens_are_bounded_and_do_not_lock_a_good_one_out(user, reviewer, clock, monkeypatch):
    monkeypatch.setattr(access, "MAX_REMEMBERED", 4)
    good = f"Bearer {user(READS_METRICS).token}"
    assert await reviewer.decision(good) == HTTPStatus.OK
    for attempt in range(2):
        clock.now += access.ALLOWED_SECONDS
        headers = [*(f"Bearer bad-{attempt}-{number}" for number in range(50)), good]
        *bad, last = await asyncio.gather(*map(reviewer.decision, headers))
        assert Counter(bad) == {401: access.MAX_REVIEWS, 429: 50 - access.MAX_REVIEWS}
        assert last == HTTPStatus.OK
    assert len(reviewer._refused.entries) == 4


async def test_a_review_that_cannot_be_made_refuses(server, user):
    async with Client(await config.load(str(user([]).kubeconfig), None)) as client:
        decision = await access.Reviewer(client, "/metrics").decision(f"Bearer {server.token}")
    assert decision == HTTPStatus.SERVICE_UNAVAILABLE

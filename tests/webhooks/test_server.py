"""The webhooks' listener: bad requests, certificates and standbys."""

import contextlib
import http.client
import json
import os
import signal
import ssl

import pytest

from api.errors import UserError
from reconciler.commands.run.flags import lease_name
from reconciler.sandbox.certs import Authority
from reconciler.sandbox.process import wait_for
from reconciler.sources.settings import Settings
from reconciler.webhooks.certificates import Certificate
from reconciler.webhooks.server import MAX_REVIEW_BYTES
from tests.support import example

PATH = "/validate-cluster-x-k8s-io-v1beta2-cluster"


def post(port, authority, body, headers=None):
    connection = http.client.HTTPSConnection("127.0.0.1", port, context=authority.client_context(), timeout=30)
    with contextlib.closing(connection):
        connection.request("POST", PATH, body, headers or {})
        response = connection.getresponse()
        return response.status, response.read()


def review(**request):
    request = {"uid": "1", "operation": "CREATE", "namespace": "n", **request}
    return json.dumps({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": request})


def test_a_standby_admits_refuses_bad_reviews_and_follows_its_certificate(server, api, controller, hooks):
    lease = {"holderIdentity": "another", "leaseDurationSeconds": 3600}
    flags = ("--leader-elect", f"--leader-election-namespace={api.namespace}")
    name = lease_name(Settings(namespaces=(api.namespace,)))
    api.create({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": {"name": name}, "spec": lease})
    standby = controller(*hooks.flags, *flags, "--leader-elect-lease-duration=1h")
    hooks.register()
    api.create_all(example.class_objects())
    assert api.create(example.cluster())["spec"]["topology"]["variables"] == [
        {"name": "image", "value": "ubuntu-22.04"}
    ]
    assert not standby.writes()

    malformed = ["", "{", "[]", "[" * 100_000, b"\xff", review(), review(operation="CONNECT"), review(uid=1)]
    for body in [
        *malformed,
        review(object=example.cluster_class()),
        review(operation="UPDATE", object=example.cluster()),
    ]:
        assert post(hooks.port, server.authority, body)[0] == 400
    assert post(hooks.port, server.authority, None, {"Content-Length": str(MAX_REVIEW_BYTES + 1)})[0] == 413
    odd = review(object={**example.cluster(), "spec": {"topology": 7}})
    status = json.loads(post(hooks.port, server.authority, odd)[1])["response"]["status"]
    assert status["details"]["causes"] == [
        {"reason": "FieldValueInvalid", "field": "spec.topology", "message": "must be an object"}
    ]

    successor = Authority()
    pair = successor.serving()
    (hooks.folder / "tls.crt").write_bytes(pair.cert)
    assert post(hooks.port, server.authority, "")[0] == 400, "half a renewal leaves the last pair in use"
    pair.write(hooks.folder)
    assert post(hooks.port, successor, "")[0] == 400
    with pytest.raises(ssl.SSLCertVerificationError):
        post(hooks.port, server.authority, "")


def test_a_replica_that_stops_answers_a_kept_connection_before_it_closes_it(server, controller, hooks):
    running, body = controller(*hooks.flags), review(operation="DELETE", oldObject=example.cluster())
    connection = http.client.HTTPSConnection("127.0.0.1", hooks.port, context=server.authority.client_context())

    def is_closed_after_an_answer():
        connection.request("POST", PATH, body)
        response = connection.getresponse()
        assert json.loads(response.read())["response"]["allowed"]
        return response.will_close

    with contextlib.closing(connection):
        assert not is_closed_after_an_answer()
        os.kill(running.pid, signal.SIGTERM)
        wait_for("the connection to be closed", is_closed_after_an_answer, timeout=30)
    assert running.wait() == 0


def test_a_certificate_that_cannot_be_loaded_is_named(tmp_path):
    files = tmp_path / "tls.crt", tmp_path / "tls.key"
    with pytest.raises(UserError, match=r"tls\.key: No such file"):
        Certificate(*files)
    for file in files:
        file.write_text("junk")
    with pytest.raises(UserError, match="not a PEM certificate and its key"):
        Certificate(*files)

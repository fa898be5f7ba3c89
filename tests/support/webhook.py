"""The `webhook` fixture: a real admission webhook for the test's namespace, from a Python function.

    def default_size(obj):                      # edit the object in place, or raise Deny("why")
        obj["spec"]["template"]["spec"].setdefault("size", "small")

    hook = webhook(default_size, "examplemachinetemplates")               # mutating, on CREATE and UPDATE
    hook = webhook(refuse, "machinedeployments", validating=True, operations=["UPDATE"])
    hook.requests       # each AdmissionRequest so far
    hook.remove()

A function with two parameters also gets the AdmissionRequest (oldObject, dryRun, userInfo). Both `webhook` and `remove`
return only once the API server has taken notice.
"""

import asyncio
import base64
import copy
import inspect
import json
import secrets

from aiohttp import web

from api.objects import same
from reconciler.sandbox.client import ApiError
from tests.support.background import Background
from tests.support.waiting import eventually


class Deny(Exception):
    """Refuses the request, with this message."""

    code = 403


class Webhook:
    def __init__(self, server, api, function, *resources, validating=False, operations=("CREATE", "UPDATE")):
        self.requests = []
        self._api, self._function, self._authority = api, function, server.authority
        self._name = f"hook-{secrets.token_hex(4)}"
        self._kind = f"{'Validating' if validating else 'Mutating'}WebhookConfiguration"
        self._rule = _rule(resources, operations)
        self._background = Background(self._handle, server.authority)

    def __enter__(self):
        self._background.__enter__()
        # The second entry refuses one marked ConfigMap, which shows whether the configuration is in force.
        probe = {"objectSelector": {"matchLabels": {"probe": self._name}}}
        entries = [
            self._entry("main", self._rule),
            {**self._entry("probe", _rule(["configmaps"], ["CREATE"])), **probe},
        ]
        typed = {"apiVersion": "admissionregistration.k8s.io/v1", "kind": self._kind}
        self._api.create({**typed, "metadata": {"name": self._name}, "webhooks": entries})
        eventually(self._is_in_force)
        return self

    def __exit__(self, *_):
        self.remove()
        self._background.__exit__()

    def remove(self):
        self._api.purge(self._kind, self._name)
        eventually(lambda: not self._is_in_force())

    def _entry(self, name, rule):
        ca_bundle = base64.b64encode(self._authority.cert).decode()
        return {
            "name": f"{name}.test.topologist.dev",
            "clientConfig": {"url": f"{self._background.url}/{name}", "caBundle": ca_bundle},
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": self._api.namespace}},
            "rules": [rule],
            "sideEffects": "None",
            "admissionReviewVersions": ["v1"],
        }

    def _is_in_force(self):
        marked = {"metadata": {"name": self._name, "labels": {"probe": self._name}}}
        try:
            self._api.request("POST", f"{self._api.path('ConfigMap')}?dryRun=All", marked)
        except ApiError as error:
            return "denied the request" in str(error)
        return False

    async def _handle(self, http_request):
        review = json.loads(await http_request.content.read())
        request = review.pop("request")
        probed = http_request.path == "/probe"
        response = {"allowed": False} if probed else await asyncio.to_thread(self._judge, request)
        return web.json_response({**review, "response": {"uid": request["uid"], **response}})

    def _judge(self, request):
        self.requests.append(request)
        before = request["object"] or request["oldObject"]
        after = copy.deepcopy(before)
        try:
            self._function(*(after, request)[: len(inspect.signature(self._function).parameters)])
        except Deny as denial:
            return {"allowed": False, "status": {"code": denial.code, "message": str(denial)}}
        if same(before, after):
            return {"allowed": True}
        patch = [{"op": "remove", "path": f"/{key}"} for key in before.keys() - after.keys()]
        patch += [{"op": "add", "path": f"/{key}", "value": value} for key, value in after.items()]
        return {
            "allowed": True,
            "patchType": "JSONPatch",
            "patch": base64.b64encode(json.dumps(patch).encode()).decode(),
        }


def _rule(resources, operations):
    return {"apiGroups": ["*"], "apiVersions": ["*"], "resources": list(resources), "operations": list(operations)}

"""The `site` fixture: a management cluster at which `topologist switch` can begin, with four Clusters at rest.

topologist's controller and webhooks are real. The core manager is an account, a Deployment, and webhooks that refuse
an undefined variable as Cluster API's do. cert-manager's injector and the Deployment controller act between steps.
"""

import base64

import pytest
from aiohttp import web

from api import keys
from api.objects import dig, name_of
from reconciler.commands.doctor.survey import survey
from reconciler.commands.switch import steps
from reconciler.sandbox.client import Api
from reconciler.sources import fence
from tests.support.background import Background
from tests.support.fleet import QUICK
from tests.support.switch import CORE, GATE_OFF, GATE_ON, core_deployment, deployment, webhook_configurations
from tests.support.waiting import eventually

NAMES = ("canary1", "prod1", "other1", "other2")
IMAGE = "registry.example.com/cluster-api-controller"
CONFIGURATIONS = ("MutatingWebhookConfiguration", "ValidatingWebhookConfiguration")


async def refuse_undefined_variables(request):
    review = await request.json()
    asked = review.pop("request")
    names = [each["name"] for each in dig(asked, "object", "spec", "topology", "variables") or ()]
    refusal = {"code": 422, "message": f"spec.topology.variables[{keys.CONTROLLER}]: variable is not defined"}
    response = {"uid": asked["uid"], "allowed": keys.CONTROLLER not in names, "status": refusal}
    return web.json_response({**review, "response": response})


class Site:
    def __init__(self, server, api, live, user, hooks, upstream_url):
        self.api, self._live, self._hooks, self._upstream_url = api, live, hooks, upstream_url
        self._ca = base64.b64encode(server.authority.cert).decode()
        self.core_user, self.our_user = user(), user()
        self.as_core, self.as_us = (
            Api(server.port, server.authority.client_context(), each.token, api.namespace)
            for each in (self.core_user, self.our_user)
        )

    def switch(self, *arguments):
        self.play()
        return self._live("switch", *arguments, "--timeout=60s")

    def status(self):
        """By Cluster, its controller, wave and state."""
        items = self._live("status", "--all", "-o", "json").json["items"]
        return {each["name"]: (each["controller"], each["wave"], each["state"]) for each in items}

    def doctor(self):
        return self._live("doctor")

    def install_core(self, gate=GATE_ON, tag="v1.14.0"):
        obj = core_deployment(gate)
        pod = obj["spec"]["template"]["spec"]
        pod["serviceAccountName"], pod["containers"][0]["image"] = self.core_user.account, f"{IMAGE}:{tag}"
        self.api.apply(obj)

    def install_their_webhooks(self):
        """As released, as `clusterctl upgrade` does."""
        for configuration in webhook_configurations("capi"):
            for entry in configuration["webhooks"]:
                url = self._upstream_url + entry["clientConfig"]["service"]["path"]
                entry["clientConfig"] = {"url": url, "caBundle": self._ca}
                if entry["name"].startswith("default."):
                    rule = {"apiGroups": [keys.GROUP], "apiVersions": ["*"], "resources": ["clusters"]}
                    entry["rules"] = [{**rule, "operations": ["UPDATE"]}]
            self.api.purge(configuration["kind"], name_of(configuration))
            self.api.create(configuration)

    def install_topologist(self, replicas=1):
        labels, flags = {"app.kubernetes.io/name": "topologist"}, ["run", f"--core-namespace={self.api.namespace}"]
        obj = deployment("topologist", labels, *flags, replicas=replicas)
        obj["spec"]["template"]["spec"]["serviceAccountName"] = self.our_user.account
        self.api.apply(obj)
        self.api.status("Deployment", "topologist", {"replicas": replicas, "readyReplicas": replicas})

    def installation(self):
        """All that a switch may change, apart from the Clusters."""
        entries = {name_of(each): each["webhooks"] for kind in CONFIGURATIONS for each in self.api.list(kind)}
        return entries, self.api.get("Deployment", CORE)["spec"], self.fence()

    def fence(self):
        kinds = fence.POLICIES.kind, fence.BINDINGS.kind
        return [(kind, name_of(each)) for kind in kinds for each in self.api.list(kind, selector=fence.LABEL)]

    def play(self):
        self._inject()
        core = self.api.find("Deployment", CORE)
        if core and dig(core, "status", "observedGeneration") != (generation := core["metadata"]["generation"]):
            counts = dict.fromkeys(("replicas", "updatedReplicas", "readyReplicas"), 1)
            self.api.status("Deployment", CORE, {"observedGeneration": generation, **counts})

    def _inject(self):
        for configuration in filter(None, (self.api.find(kind, "topologist") for kind in CONFIGURATIONS)):
            if entries := [each for each in configuration["webhooks"] if "service" in each["clientConfig"]]:
                for entry in entries:
                    service = entry["clientConfig"]["service"]
                    assert (service["namespace"], service["name"]) == (self.api.namespace, "topologist-webhook")
                    url = f"https://127.0.0.1:{self._hooks.port}{service['path']}"
                    entry["clientConfig"] = {"url": url, "caBundle": self._ca}
                self.api.replace(configuration, manager="injector")

    def remove_what_switch_made(self):
        for kind, name in *((kind, "topologist") for kind in CONFIGURATIONS), *self.fence():
            self.api.purge(kind, name)
        self.as_core.close()
        self.as_us.close()


@pytest.fixture
def site(server, api, live, user, hooks, fleet, controller, stack, monkeypatch):
    upstream = stack.enter_context(Background(refuse_undefined_variables, server.authority))
    site = Site(server, api, live, user, hooks, upstream.url)
    stack.callback(site.remove_what_switch_made)
    # Cluster API would build the same objects, so topologist builds them before the gate goes on.
    site.install_core(GATE_OFF)
    site.install_topologist()
    site.running = controller(QUICK, *hooks.flags, f"--core-namespace={api.namespace}", user=site.our_user)
    fleet.create(*NAMES)
    fleet.build()
    fleet.play()
    site.running.settle()
    site.install_core()
    site.install_their_webhooks()
    eventually(lambda: site.running.metric("topologist_upstream_active") == 1)

    async def survey_after_play(client):
        site.play()
        return await survey(client)

    monkeypatch.setattr(steps, "survey", survey_after_play)
    return site

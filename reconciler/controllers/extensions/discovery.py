"""The ExtensionConfig reconciler: injects each one's CA, asks its extension for its handlers, and reports them."""

import asyncio

import structlog

from api import keys
from api.errors import Transient, UserError
from api.extension import INJECT_CA, Handler
from api.objects import Json, Object, annotations_of, dig, drop, is_deleting, labels_of, name_of, put, same
from reconciler.compat.jsonpatch import merge_patch
from reconciler.controllers.component import Reconciler
from reconciler.controllers.writer import Writer
from reconciler.core.plan.conditions import Outcome, with_condition
from reconciler.kube.client import Client
from reconciler.kube.errors import NotFound
from reconciler.kube.queue import WorkQueue
from reconciler.kube.resource import SECRETS
from reconciler.kube.tasks import Spawn
from reconciler.kube.wire import now
from reconciler.sources.extensions import configs
from reconciler.sources.extensions.answers import ExtensionAnswers
from reconciler.sources.extensions.configs import CONFIGS, DISCOVERED
from reconciler.sources.settings import Settings
from reconciler.sources.trim import identity_inputs

_CA_KEY = ("data", "ca.crt")
_CONCURRENCY = 10
_LONGEST_RETRY = 30  # Hooks may be waiting on it.
_REWATCH_SECONDS = 1
log = structlog.get_logger()


class DiscoveryReconciler(Reconciler[str]):
    failure = "Cannot discover the extension"

    def __init__(
        self, answers: ExtensionAnswers, client: Client, writer: Writer, spawn: Spawn, settings: Settings
    ) -> None:
        self.queue = WorkQueue("extensionconfig", _CONCURRENCY)
        self._registry, self._caller = answers.registry, answers.caller
        self._client, self._writer, self._spawn, self._settings = client, writer, spawn, settings
        self._tried: dict[str, Json] = {}  # The version of each that this process last reported on.
        self._secret_watches: dict[str, tuple[str, asyncio.Task[None]]] = {}
        self._registry.awaits_discovery = self.awaits
        self._registry.configs.subscribe(self._on_change)

    def resync(self) -> None:
        for config in self._registry.configs.all():
            self.queue.add(name_of(config))

    def awaits(self, config: Object) -> bool:
        """Returns whether discovery is pending. A status from before our start does not count: handlers may be new."""
        is_new = self._tried.get(name_of(config)) != identity_inputs(config)
        return is_new and self._writer.has_sole_charge and self._is_ours(config) and not configs.is_paused(config)

    def _on_change(self, old: Object | None, new: Object | None) -> None:
        # Not for a change of status alone, or two owners who word a failure differently would keep rewriting it.
        if not old or not new or identity_inputs(old) != identity_inputs(new):
            self.queue.add(name_of(new or old or {}))

    def _is_ours(self, config: Object) -> bool:
        wanted = self._settings.watch_filter
        return not is_deleting(config) and wanted in ("", labels_of(config).get(keys.WATCH_FILTER))

    def log_fields(self, key: str) -> dict[str, str]:
        return {"extension": key}

    def retry(self, key: str) -> float:
        self.queue.add(key, after=_LONGEST_RETRY)
        return min(super().retry(key), _LONGEST_RETRY)

    def is_due(self, key: str) -> bool:
        if (config := self._registry.configs.get("", key)) and self._is_ours(config) and self._writer.has_sole_charge:
            return True
        self._tried.pop(key, None)
        self._watch_secret(key, None)
        self.queue.forget(key)
        return False

    async def reconcile(self, key: str) -> None:
        config = self._registry.configs.get("", key)
        assert config
        if configs.is_paused(config):
            await self._report(config, None)
            return
        try:
            config = await self._with_injected_ca(config)
            async with self.queue.release_slot():
                extension = await self._caller.discover(configs.extension_of(config))
        except UserError as error:
            if not isinstance(error, Transient):
                await self._report(config, error)
            raise
        await self._report(config, extension.handlers)

    async def _with_injected_ca(self, config: Object) -> Object:
        reference = annotations_of(config).get(INJECT_CA)
        if reference is None:
            self._watch_secret(name_of(config), None)
            return config
        namespace, _, name = reference.partition("/")
        if not namespace or not name:
            raise UserError(f"annotation {INJECT_CA} must be <namespace>/<name>")
        self._watch_secret(name_of(config), reference)
        try:
            ca = dig(await self._client.get(SECRETS, namespace, name), *_CA_KEY)
        except NotFound:
            raise UserError(f"cannot inject the CA: Secret {reference} does not exist") from None
        if not ca:
            raise UserError(f"cannot inject the CA: Secret {reference} has no ca.crt")
        path = ("spec", "clientConfig", "caBundle")
        return config if ca == dig(config, *path) else await self._patch(config, put({}, path, ca))

    async def _report(self, config: Object, found: tuple[Handler, ...] | UserError | None) -> None:
        before = config.get("status") or {}
        if not same(status := _status(config, found), before):
            await self._patch(config, {"status": merge_patch(before, status)}, "status")
        self._tried[name_of(config)] = identity_inputs(config)
        self._registry.update()

    async def _patch(self, config: Object, patch: Object, subresource: str = "") -> Object:
        patch = put(patch, ("metadata", "resourceVersion"), config["metadata"]["resourceVersion"])
        stored = await self._client.merge_patch(CONFIGS, "", name_of(config), patch, subresource=subresource)
        self._registry.configs.record(stored)
        return stored

    def _watch_secret(self, config: str, reference: str | None) -> None:
        watched, task = self._secret_watches.get(config, (None, None))
        if watched == reference:
            return
        if task:
            task.cancel()
            del self._secret_watches[config]
        if reference:
            self._secret_watches[config] = reference, self._spawn(self._follow_secret(config, reference))

    async def _follow_secret(self, config: str, reference: str) -> None:
        """Watches a Secret by name, so that the right to read that one Secret is enough."""
        (namespace, _, name), seen = reference.partition("/"), None
        while True:
            try:
                query = {"fieldSelector": f"metadata.name={name}"}
                listed = await self._client.request("GET", SECRETS.collection_path(namespace), query=query)
                ca = dig(next(iter(listed["items"]), None), *_CA_KEY)
                if ca != seen:
                    seen = ca
                    self.queue.add(config)
                since = listed["metadata"]["resourceVersion"]
                async with self._client.watch(SECRETS, namespace, since=since, name=name) as events:
                    async for event in events:
                        if event.type != "BOOKMARK":
                            seen = dig(event.object, *_CA_KEY)
                            self.queue.add(config)
            except UserError as error:
                log.warning("Cannot watch the CA's Secret", extension=config, error=str(error))
                await asyncio.sleep(_LONGEST_RETRY)
            await asyncio.sleep(_REWATCH_SECONDS)


def _status(config: Object, found: tuple[Handler, ...] | UserError | None) -> Object:
    """Builds the status. `found` is None for a paused config. A failure leaves the handlers as they were."""
    status, stamp = config.get("status") or {}, (config["metadata"]["generation"], now())
    if found is None:
        paused = Outcome("True", "Paused", f"ExtensionConfig has the {keys.PAUSED} annotation")
        return with_condition(status, "Paused", paused, *stamp)
    status = with_condition(status, "Paused", Outcome("False", "NotPaused"), *stamp)
    if isinstance(found, UserError):
        return with_condition(status, DISCOVERED, Outcome("False", "NotDiscovered", str(found)), *stamp)
    status = {**status, "handlers": [each.wire() for each in found]} if found else drop(status, ("handlers",))
    return with_condition(status, DISCOVERED, Outcome("True", DISCOVERED), *stamp)

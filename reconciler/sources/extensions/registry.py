"""Which extensions `run` may call, and for which namespaces."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass

from api.errors import UserError
from api.extension import GROUP
from api.objects import Json, Object, dig, is_deleting, labels_of, name_of, present
from reconciler.kube.client import Client
from reconciler.kube.errors import NotFound
from reconciler.kube.informer import Informer
from reconciler.kube.tasks import Spawn
from reconciler.sources.caches import Caches
from reconciler.sources.extensions import configs
from reconciler.sources.extensions.configs import CONFIGS, NAMESPACES, Progress
from reconciler.sources.extensions.protocol import DEFAULT_TIMEOUT, Extension, config_name
from reconciler.sources.trim import identity_inputs

_DISCOVERY_WAIT = DEFAULT_TIMEOUT + 5


@dataclass(frozen=True)
class Registration:
    extension: Extension
    revision: Json  # Answers that were given under another revision are not reused.


@dataclass(frozen=True)
class _Entry:
    config: Object
    registration: Registration | None  # From the last version of the config whose handlers were known.
    fault: str = ""  # Why there is none.

    @property
    def state(self) -> Json:
        """Returns everything that can change the outcome of a call."""
        config = self.config
        return self.registration, self.fault, configs.progress_of(config) is Progress.DUE, identity_inputs(config)

    def usable(self) -> Registration:
        if self.registration is None:
            raise UserError(self.fault)
        return self.registration


class SharedRead:
    """Shares one read among callers. Those who call while a read is under way share the next."""

    def __init__(self, read: Callable[[], Awaitable[None]]) -> None:
        self._read, self._turn = read, asyncio.Lock()
        self._begun = self._ended = 0
        self._error: UserError | None = None

    async def __call__(self) -> None:
        too_early = self._begun
        async with self._turn:
            if self._ended <= too_early:
                self._begun += 1
                try:
                    await self._read()
                    self._error = None
                except UserError as error:  # Shared too, or each in the line would wait for a timeout of its own.
                    self._error = error
                self._ended = self._begun
            if self._error:
                raise self._error


class Registry:
    """Tracks extensions from ExtensionConfigs' status alone, so it is the same whoever runs discovery."""

    def __init__(self, client: Client, caches: Caches, spawn: Spawn) -> None:
        self.configs = Informer(client, CONFIGS)
        self.namespaces = Informer(client, NAMESPACES, trim=_labels_only)
        self.on_change: Callable[[str], None] = lambda name: None
        # Whether this process is about to discover that version of an ExtensionConfig.
        self.awaits_discovery: Callable[[Object], bool] = lambda config: False
        self._client, self._caches, self._spawn = client, caches, spawn
        self._entries: dict[str, _Entry] = {}
        self._news = asyncio.Event()
        self._watches_namespaces = False
        # Each kind has a watch of its own, so a Cluster can arrive before the ExtensionConfig that preceded it.
        self._catch_up = SharedRead(self._list_configs)
        self.configs.subscribe(lambda old, new: self.update())

    def update(self) -> None:
        before = self._entries
        current = {name_of(obj): obj for obj in self.configs.all() if not is_deleting(obj)}
        self._entries = {name: _entry(current[name], before.get(name)) for name in sorted(current)}
        for name in before | self._entries:
            old, new = (each[name].state if name in each else None for each in (before, self._entries))
            if old != new:
                self.on_change(name)
        self._news.set()
        self._news = asyncio.Event()

    def known(self, handler: str) -> Registration | None:
        entry = self._entries.get(config_name(handler))
        return entry.registration if entry else None

    async def named(self, handler: str, namespace: str) -> Registration:
        name = config_name(handler)
        if name not in self._entries:
            await self._catch_up()
        if not (entry := await self._discovered(name, needs_latest=False)):
            raise configs.unregistered(handler)
        if not await self._selects(entry.config, namespace, afresh=False):
            raise configs.unselected(handler, namespace)
        return entry.usable()

    async def serving(self, hook: str, namespace: str) -> list[Registration]:
        """Returns the extensions that serve the namespace. Raises while any may have a handler unknown to us."""
        await self._catch_up()
        found = []
        for name, listed in self._entries.items():
            if self._lacks(listed, hook) or not await self._selects(listed.config, namespace, afresh=True):
                continue
            if entry := await self._discovered(name, needs_latest=True):
                if self._is_due(entry):
                    raise configs.undiscovered(entry.config)
                found.append(entry.usable())
        return [each for each in found if each.extension.serving(hook)]

    def _is_due(self, entry: _Entry) -> bool:
        return configs.progress_of(entry.config) is Progress.DUE or self.awaits_discovery(entry.config)

    def _lacks(self, entry: _Entry, hook: str) -> bool:
        """Returns whether it is known to lack the hook. Then its selector is ignored, so a bad one blocks nobody."""
        return bool(entry.registration and not entry.registration.extension.serving(hook) and not self._is_due(entry))

    async def _list_configs(self) -> None:
        try:
            for obj in await self._client.list(CONFIGS):
                self.configs.record(obj)
        except NotFound:
            if self._caches.crd_index.find(GROUP, CONFIGS.kind):
                raise
        self.update()

    async def _discovered(self, name: str, *, needs_latest: bool) -> _Entry | None:
        """Waits for our own discovery, which is better than failing for the moment that it takes."""
        with suppress(TimeoutError):
            async with asyncio.timeout(_DISCOVERY_WAIT):
                while (entry := self._entries.get(name)) and self.awaits_discovery(entry.config):
                    if not needs_latest and configs.progress_of(entry.config) is Progress.DONE:
                        break
                    await self._news.wait()
        return self._entries.get(name)

    async def _selects(self, config: Object, namespace: str, *, afresh: bool) -> bool:
        return not configs.has_selector(config) or configs.selects(config, await self._labels(namespace, afresh))

    async def _labels(self, namespace: str, afresh: bool) -> Mapping[str, str]:
        if not self._watches_namespaces:
            self._watches_namespaces = True
            self._spawn(self.namespaces.run())
        is_current = self.namespaces.synced and not self.namespaces.error and not afresh
        found = (is_current and self.namespaces.get("", namespace)) or await self.namespaces.refresh("", namespace)
        if not found:
            raise UserError(f"namespace {namespace} does not exist")
        return labels_of(found)


def _entry(config: Object, last: _Entry | None) -> _Entry:
    if last and last.config is config:
        return last
    kept = last.registration if last and last.config["metadata"]["uid"] == config["metadata"]["uid"] else None
    if kept and configs.progress_of(config) is not Progress.DONE:
        return _Entry(config, kept)  # An edit to the address or the settings counts once it has been discovered.
    try:
        extension = configs.known_extension(config)
    except UserError as error:
        return _Entry(config, None, str(error))
    return _Entry(config, Registration(extension, [identity_inputs(config), dig(config, "status", "handlers")]))


def _labels_only(namespace: Object) -> Object:
    return {"metadata": {"name": name_of(namespace), **present(labels=labels_of(namespace))}}

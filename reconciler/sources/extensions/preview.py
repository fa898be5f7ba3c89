"""Extensions for commands that change nothing. They call no lifecycle hook, and ignore no failure."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from dataclasses import dataclass, field, replace

from api.errors import Unavailable, UserError
from api.objects import Object, dig, is_deleting, labels_of, name_of
from reconciler.core.questions import Answerer, CallExtension
from reconciler.kube.client import Client
from reconciler.kube.errors import NotFound
from reconciler.sources.extensions import configs
from reconciler.sources.extensions.calls import Caller
from reconciler.sources.extensions.configs import CONFIGS, NAMESPACES
from reconciler.sources.extensions.protocol import Extension, config_name, https_url
from reconciler.sources.extensions.transport import ClientCertificate, NoAnswer, Transport


@dataclass(frozen=True)
class Named:
    """The extensions that the command line names."""

    urls: Mapping[str, str]
    ca: bytes | None
    certificate: ClientCertificate | None
    used: set[str] = field(default_factory=set)

    def extension(self, name: str, config: Object | None) -> Extension:
        """Builds the extension. Its ExtensionConfig gives the settings, and a forwarded port's CA and Service name."""
        url = https_url(self.urls[name])
        self.used.add(name)
        extension = replace(configs.extension_of(config), url=url) if config else Extension(name, url)
        return extension if self.ca is None else replace(extension, ca=self.ca, server_name=None)


class _Preview:
    def __init__(self, transport: Transport, named: Named, config: Callable[[str], Awaitable[Object | None]]) -> None:
        self._caller, self._named, self._config = Caller(transport), named, config
        self._found: dict[str, asyncio.Task[tuple[Extension, Object | None]]] = {}

    async def find(self, handler: str) -> tuple[Extension, Object | None]:
        """Discovers each extension once, so that a dead one costs a whole fleet one timeout."""
        name = config_name(handler)
        if name not in self._found:
            self._found[name] = asyncio.create_task(self._find(name, handler))
        return await self._found[name]

    async def call(self, question: CallExtension) -> Object:
        extension, _ = await self.find(question.handler)
        handler = extension.handler(question.handler, question.hook)
        try:
            return (await self._caller.call(extension, handler, question.request, question.settings)).response
        except NoAnswer as error:
            if extension.name in self._named.urls:
                raise
            raise NoAnswer(f"{error}; to reach it elsewhere, give --extension {extension.name}=URL") from None

    async def _find(self, name: str, handler: str) -> tuple[Extension, Object | None]:
        config = await self._config(name) if name else None
        if name in self._named.urls:
            return await self._caller.discover(self._named.extension(name, config)), config
        if config is None or is_deleting(config):
            raise Unavailable(f"{configs.unregistered(handler)}; give it with --extension {name}=URL")
        return configs.known_extension(config), config


@contextmanager
def offline(named: Named, objects: Iterable[Object]) -> Iterator[Answerer]:
    """Calls only extensions that the command line names, so a file cannot have a user's values sent anywhere."""
    registered = [obj for obj in objects if obj["kind"] == CONFIGS.kind]

    async def config(name: str) -> Object | None:
        found = [obj for obj in registered if name_of(obj) == name]
        if any(dig(obj, "spec", "settings") != dig(found[0], "spec", "settings") for obj in found):
            raise UserError(f"ExtensionConfig {name} is given with two sets of settings; a preview can use only one")
        return found[-1] if found else None

    async def start() -> _Preview:
        return _Preview(await opened.enter_async_context(Transport(named.certificate)), named, config)

    class Offline(Answerer):
        async def call_extension(self, question: CallExtension) -> Object:
            if config_name(question.handler) in named.urls:
                return runner.run(preview.call(question))  # Commands on files have no event loop of their own.
            return await super().call_extension(question)

    opened = AsyncExitStack()
    with asyncio.Runner() as runner:
        preview = runner.run(start())
        try:
            yield Offline()
        finally:
            runner.run(opened.aclose())


@asynccontextmanager
async def live(named: Named, client: Client) -> AsyncIterator[Answerer]:
    """Finds extensions in a live cluster, reading nothing until a class asks for one."""
    labels: dict[str, Mapping[str, str]] = {}

    async def read_config(name: str) -> Object | None:
        try:
            return await client.get(CONFIGS, "", name)
        except NotFound:
            return None

    class Live(Answerer):
        async def call_extension(self, question: CallExtension) -> Object:
            namespace, (_, config) = question.subject.namespace, await preview.find(question.handler)
            if config and configs.has_selector(config):
                if namespace not in labels:
                    labels[namespace] = labels_of(await client.get(NAMESPACES, "", namespace))
                if not configs.selects(config, labels[namespace]):
                    raise configs.unselected(question.handler, namespace)
            return await preview.call(question)

    async with Transport(named.certificate) as transport:
        preview = _Preview(transport, named, read_config)
        yield Live()

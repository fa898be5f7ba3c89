"""What is sent to a runtime extension, and what may come back."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Annotated, Literal

from pydantic import Field
from yarl import URL

from api.base import M, Model, parse
from api.errors import InvalidObject, UserError
from api.extension import Handler, RequestHook
from api.objects import Object, format_path, present
from reconciler.core.desired import hooks

API_VERSION = "hooks.runtime.cluster.x-k8s.io/v1alpha1"
DEFAULT_TIMEOUT = 10
DISCOVERY = "Discovery"
PATCH_HOOKS = ("GeneratePatches", "ValidateTopology")
_KNOWN_HOOKS = {
    *(DISCOVERY, *PATCH_HOOKS, "DiscoverVariables", "GenerateUpgradePlan"),
    *(hooks.BEFORE_CREATE, hooks.AFTER_INITIALIZED, hooks.BEFORE_UPGRADE, hooks.AFTER_UPGRADE, hooks.BEFORE_DELETE),
    *(hooks.BEFORE_CONTROL_PLANE, hooks.AFTER_CONTROL_PLANE, hooks.BEFORE_WORKERS, hooks.AFTER_WORKERS),
    *("CanUpdateMachine", "CanUpdateMachineSet", "UpdateMachine"),  # For Cluster API's own controllers to call.
}


@dataclass(frozen=True)
class Extension:
    """One server, and the handlers that it is known to serve, each named `<handler>.<extension>`."""

    name: str
    url: URL
    ca: bytes = b""  # With none, the system's roots are trusted.
    server_name: str | None = None  # The name in its certificate, if that is not the URL's host.
    settings: Mapping[str, str] = field(default_factory=dict)
    handlers: tuple[Handler, ...] = ()

    def serving(self, hook: str) -> list[Handler]:
        return [handler for handler in self.handlers if handler.request_hook.hook == hook]

    def handler(self, name: str, hook: str) -> Handler:
        for handler in self.serving(hook):
            if handler.name == name:
                return handler
        offered = ", ".join(handler.name for handler in self.serving(hook)) or "none"
        raise UserError(f"extension {name} is not a {hook} handler; of those, {self.name} has {offered}")

    def address(self, handler: Handler) -> URL:
        hook = handler.request_hook.hook
        name = [] if hook == DISCOVERY else [handler.name.removesuffix(f".{self.name}")]
        path = "/".join([self.url.path.rstrip("/"), API_VERSION, hook.lower(), *name])
        return self.url.with_path(path, keep_query=True).update_query(timeout=f"{timeout_of(handler)}s")

    def envelop(self, hook: str, request: Object, settings: Mapping[str, str]) -> Object:
        merged = {} if hook == DISCOVERY else {**self.settings, **settings}
        return {"apiVersion": API_VERSION, "kind": f"{hook}Request", **present(settings=merged), **request}


class CommonResponse(Model):
    """The part that all responses share."""

    status: str = ""
    message: str = ""
    retry_after_seconds: Annotated[int, Field(ge=-(2**31), lt=2**31)] = 0


class _Offer(Model):
    name: Annotated[str, Field(max_length=63, pattern=r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?$")]
    request_hook: RequestHook
    timeout_seconds: Annotated[int, Field(ge=0, le=30)] = DEFAULT_TIMEOUT
    failure_policy: Literal["Ignore", "Fail"] = "Fail"


class _Offers(Model):
    handlers: Annotated[list[_Offer], Field(max_length=512)] = Field(default_factory=list)


def config_name(handler: str) -> str:
    return handler.partition(".")[2]


def timeout_of(handler: Handler) -> int:
    return handler.timeout_seconds or DEFAULT_TIMEOUT


def discovery_handler(extension: str) -> Handler:
    return Handler(name=extension, request_hook=RequestHook(api_version=API_VERSION, hook=DISCOVERY))


def https_url(text: str) -> URL:
    """Parses an HTTPS URL. The error leaves the text out, since a URL can hold a password."""
    try:
        url = URL(text)
    except ValueError:
        raise UserError("is not a URL") from None
    if url.scheme != "https" or not url.host:
        raise UserError("must be https:// and a host")
    return url


def read(model: type[M], response: Object) -> M:
    try:
        return parse(model, response)
    except InvalidObject as error:
        raise UserError(f"its answer's {format_path(error.path)} {error.cause}") from None


def discovered(extension: str, response: Object) -> tuple[Handler, ...]:
    """Returns a discovery response's handlers, as `status.handlers` lists them. One bad handler rejects them all."""
    handlers: dict[str, Handler] = {}
    for offer in read(_Offers, response).handlers:
        hook = offer.request_hook
        if offer.name in handlers:
            raise UserError(f"it lists handler {offer.name} twice")
        if hook.api_version != API_VERSION or hook.hook not in _KNOWN_HOOKS:
            raise UserError(f"handler {offer.name} is for an unknown hook, {hook.hook!r} of {hook.api_version!r}")
        handlers[offer.name] = Handler(
            name=f"{offer.name}.{extension}",
            request_hook=hook,
            timeout_seconds=offer.timeout_seconds or None,
            failure_policy=offer.failure_policy,
        )
    return tuple(handlers.values())

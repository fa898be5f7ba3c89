"""ExtensionConfig: where a runtime extension listens, and the handlers that it was found to serve."""

from typing import Annotated, Literal

from pydantic import Field

from api.base import Model, Resource, Section, StringMap
from api.common import Conditions, LabelSelector
from api.fields import INT32_MAX, InCrd, Int32, ListMap, Text63, Text256, Text512, text
from api.objects import Object

GROUP = "runtime.cluster.x-k8s.io"
API_VERSION = f"{GROUP}/v1beta2"
INJECT_CA = f"{GROUP}/inject-ca-from-secret"


class ServiceRef(Model):
    namespace: Text63
    name: Text63
    path: Text512 | None = None
    port: Int32 | None = None


class ClientConfig(Section):
    """A URL or a Service, and the certificates to trust, in base64."""

    url: Text512 | None = None
    service: ServiceRef | None = None
    ca_bundle: Annotated[str, text(51200), InCrd({"format": "byte"})] | None = None


class ExtensionConfigSpec(Model):
    client_config: ClientConfig
    namespace_selector: LabelSelector = Field(default_factory=LabelSelector.empty)
    settings: StringMap = Field(default_factory=dict)


class ExtensionConfig(Resource):
    """Registers a runtime extension."""

    spec: ExtensionConfigSpec


class RequestHook(Model):
    api_version: Text512
    hook: Text256


class Handler(Model):
    name: Text512
    request_hook: RequestHook
    timeout_seconds: Annotated[int, Field(ge=1, le=INT32_MAX)] | None = None
    failure_policy: Literal["Ignore", "Fail"] | None = None


class ExtensionConfigStatus(Section):
    conditions: Conditions = Field(default_factory=list)
    handlers: Annotated[list[Handler], Field(max_length=512), ListMap("name")] = Field(default_factory=list)
    deprecated: Object | None = None

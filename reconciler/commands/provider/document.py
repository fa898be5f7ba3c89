"""A provider document at v1alpha2. An unknown field is refused, as a misspelt one would otherwise do nothing."""

from collections.abc import Callable
from fractions import Fraction
from typing import Annotated

from pydantic import AfterValidator, ConfigDict, Field, PlainValidator

from api.base import Model, Resource, StringMap
from api.duration import parse_duration
from api.fields import INT32_MAX, ListMap, Port, Text
from api.objects import Json, Object


def _whole_seconds(duration: Json) -> str:
    seconds = int(parse_duration(duration) + Fraction(1, 2))
    if seconds < 0:
        raise ValueError("must not be negative")
    # Go writes an unset duration as 0s.
    return f"{seconds}s" if seconds else ""


def _named(entry: Object) -> Object:
    if not isinstance(entry.get("name"), str):
        raise ValueError("must have a name")
    return entry


def _only(*fields: str) -> Callable[[Object], Object]:
    """Returns a validator that allows only these fields, for a Kubernetes type that is passed on as written."""

    def check(entry: Object) -> Object:
        if unknown := sorted(entry.keys() - fields):
            raise ValueError(f"has no field {unknown[0]}; choose from {', '.join(fields)}")
        return entry

    return check


def _text_value(variable: Object) -> Object:
    if not isinstance(variable.get("value"), str | None):
        raise ValueError("its value must be a string; quote it")
    return variable


Duration = Annotated[str, PlainValidator(_whole_seconds)]
Named = Annotated[Object, AfterValidator(_named)]
Variable = Annotated[Named, AfterValidator(_only("name", "value", "valueFrom")), AfterValidator(_text_value)]
Resources = Annotated[Object, AfterValidator(_only("limits", "requests", "claims"))]
Toleration = Annotated[Object, AfterValidator(_only("key", "operator", "value", "effect", "tolerationSeconds"))]
Affinity = Annotated[Object, AfterValidator(_only("nodeAffinity", "podAffinity", "podAntiAffinity"))]
Count = Annotated[int, Field(ge=0, le=INT32_MAX)]


class Closed(Model):
    model_config = ConfigDict(extra="forbid")


class LeaderElection(Closed):
    leader_elect: bool | None = None
    lease_duration: Duration = ""
    renew_deadline: Duration = ""
    retry_period: Duration = ""
    resource_name: str = ""
    resource_namespace: str = ""
    resource_lock: str = ""


class Controller(Closed):
    group_kind_concurrency: dict[str, Count] = Field(default_factory=dict)
    cache_sync_timeout: Json = None
    recover_panic: bool | None = None


class Metrics(Closed):
    bind_address: str = ""
    diagnostics_address: str = ""
    insecure_diagnostics: bool | None = None


class Health(Closed):
    health_probe_bind_address: str = ""
    readiness_endpoint_name: str = ""
    liveness_endpoint_name: str = ""


class Webhook(Closed):
    port: Port | None = None
    host: str = ""
    cert_dir: str = ""


class Manager(Closed):
    feature_gates: dict[str, bool] = Field(default_factory=dict)
    additional_args: StringMap = Field(default_factory=dict)
    max_concurrent_reconciles: Annotated[int, Field(ge=1)] | None = None
    verbosity: Count | None = None
    sync_period: Duration = ""
    cache_namespace: str = ""
    profiler_address: str = ""
    graceful_shut_down: Duration = ""
    leader_election: LeaderElection = Field(default_factory=LeaderElection)
    controller: Controller = Field(default_factory=Controller)
    metrics: Metrics = Field(default_factory=Metrics)
    health: Health = Field(default_factory=Health)
    webhook: Webhook = Field(default_factory=Webhook)


class Container(Closed):
    name: Text
    image_url: Text | None = None
    args: StringMap = Field(default_factory=dict)
    env: list[Variable] = Field(default_factory=list)
    resources: Resources | None = None
    command: list[str] | None = None


class Deployment(Closed):
    replicas: Count | None = None
    node_selector: StringMap | None = None
    tolerations: list[Toleration] | None = None
    affinity: Affinity | None = None
    service_account_name: str = ""
    image_pull_secrets: list[Named] | None = None
    containers: Annotated[list[Container], ListMap("name")] = Field(default_factory=list)


class Customisation(Closed):
    """What to change in one Deployment."""

    manager: Manager | None = None
    deployment: Deployment | None = None


class ProviderSpec(Customisation):
    additional_deployments: dict[str, Customisation] = Field(default_factory=dict)
    # For the operator's installer. They are read only so that they can be reported.
    version: Json = None
    config_secret: Json = None
    fetch_config: Json = None
    additional_manifests: Json = None
    manifest_patches: Json = None
    patches: Json = None


class Provider(Resource, Closed):
    spec: ProviderSpec = Field(default_factory=ProviderSpec)
    status: Json = None

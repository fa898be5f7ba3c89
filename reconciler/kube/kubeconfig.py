"""Reads and merges kubeconfig files by kubectl's rules."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, TypeVar

import yaml
from pydantic import Base64Bytes, BaseModel, ConfigDict, Field, ValidationError, model_validator

from api.errors import UserError
from api.objects import Json, Object, format_path

MAX_BYTES = 16 * 2**20
MAX_UNTRUSTED_TOKENS = 1000  # One context, with its cluster and user, takes about 100.


class _Section(BaseModel):
    model_config = ConfigDict(frozen=True, alias_generator=lambda name: name.replace("_", "-"))

    @model_validator(mode="before")
    @classmethod
    def _null_is_unset(cls, value: Json) -> Json:
        return {key: item for key, item in value.items() if item is not None} if isinstance(value, dict) else value

    def __repr_args__(self) -> list[tuple[str, Json]]:
        return []  # Most fields are credentials.


class _Named(_Section):
    name: str = ""


class _Variable(_Named):
    value: str = ""


class _Extension(_Named):
    extension: Json = None


class Exec(_Section):
    command: str
    args: list[str] = []
    env: list[_Variable] = []
    api_version: str = Field(alias="apiVersion")
    provide_cluster_info: bool = Field(False, alias="provideClusterInfo")
    interactive_mode: Literal["", "Never", "IfAvailable", "Always"] = Field("IfAvailable", alias="interactiveMode")
    install_hint: str = Field("", alias="installHint")


class Cluster(_Section):
    server: str = ""
    certificate_authority: str = ""
    certificate_authority_data: Base64Bytes = b""
    insecure_skip_tls_verify: bool = False
    tls_server_name: str = ""
    proxy_url: str = ""
    extensions: list[_Extension] = []


class User(_Section):
    token: str = ""
    token_file: str = Field("", alias="tokenFile")
    username: str = ""
    password: str = ""
    client_certificate: str = ""
    client_certificate_data: Base64Bytes = b""
    client_key: str = ""
    client_key_data: Base64Bytes = b""
    exec: Exec | None = None
    auth_provider: Object | None = None
    as_user: str = Field("", alias="as")
    as_uid: str = ""
    as_groups: list[str] = []
    as_user_extra: dict[str, list[str]] = {}


class _Context(_Section):
    cluster: str = ""
    user: str = ""
    namespace: str = ""


class _NamedCluster(_Named):
    cluster: Cluster = Cluster()


class _NamedUser(_Named):
    user: User = User()


class _NamedContext(_Named):
    context: _Context = _Context()


class Kubeconfig(_Section):
    current_context: str = ""
    clusters: list[_NamedCluster] = []
    users: list[_NamedUser] = []
    contexts: list[_NamedContext] = []


@dataclass(frozen=True)
class Target:
    """One resolved context. `source` says where it came from, for errors."""

    source: str
    cluster: Cluster
    user: User
    namespace: str
    context: str = ""


_S = TypeVar("_S", bound=_Section)
_N = TypeVar("_N", bound=_Named)


def parse(source: str, content: bytes, *, trusted: bool = True) -> Kubeconfig:
    # The libraries' own messages quote the text around a fault, which may be a key.
    if len(content) > MAX_BYTES:
        raise UserError(f"{source}: larger than {MAX_BYTES // 2**20} MiB")
    try:
        if not trusted:
            _require_cheap_to_parse(source, content)
        return Kubeconfig.model_validate(yaml.load(content, _Loader) or {})
    except ValidationError as error:
        fault = error.errors()[0]
        cause = "expected a map" if fault["type"] == "model_type" else fault["msg"]
        raise UserError(f"{source}: {format_path(fault['loc']) or 'top level'}: {cause}") from None
    except yaml.MarkedYAMLError as error:
        line = f"line {error.problem_mark.line + 1}: " if error.problem_mark else ""
        raise UserError(f"{source}: {line}not valid YAML") from None
    except (yaml.YAMLError, ValueError, KeyError, RecursionError):
        raise UserError(f"{source}: not valid YAML") from None


def _require_cheap_to_parse(source: str, content: bytes) -> None:
    for count, token in enumerate(yaml.scan(content, yaml.CSafeLoader)):
        if isinstance(token, yaml.AliasToken):  # These let a small file expand to a huge one.
            raise UserError(f"{source}: YAML aliases are not allowed here")
        if count >= MAX_UNTRUSTED_TOKENS:
            raise UserError(f"{source}: more than {MAX_UNTRUSTED_TOKENS} YAML tokens")


class _Loader(yaml.SafeLoader):
    """Leaves numbers and dates as text: a kubeconfig has none, but a name or a token may look like one."""


for _tag in ("int", "float", "timestamp"):
    _Loader.add_constructor(f"tag:yaml.org,2002:{_tag}", lambda _, node: node.value)


def read_file(path: str | Path) -> bytes:
    try:
        with open(path, "rb") as file:
            return file.read(MAX_BYTES + 1)
    except OSError as error:
        raise UserError(f"cannot read {path}: {error.strerror}") from None


def merge(paths: Iterable[Path]) -> Kubeconfig:
    """Merges the files' entries in order, so that the first of each name wins, and makes their paths absolute."""
    merged = Kubeconfig()
    for path in paths:
        config, folder = parse(f"kubeconfig {path}", read_file(path)), path.absolute().parent
        clusters = [_with(c, cluster=_anchored(c.cluster, folder, "certificate_authority")) for c in config.clusters]
        merged = _with(
            merged,
            current_context=merged.current_context or config.current_context,
            clusters=merged.clusters + clusters,
            users=merged.users + [_with(entry, user=_anchored_user(entry.user, folder)) for entry in config.users],
            contexts=merged.contexts + config.contexts,
        )
    return merged


def select(source: str, config: Kubeconfig, context_name: str | None) -> Target:
    name = context_name or config.current_context
    if not name:
        raise UserError(f"{source}: current-context is not set")
    context = _find(source, "context", config.contexts, name).context
    cluster = _find(source, "cluster", config.clusters, context.cluster).cluster
    user = _find(source, "user", config.users, context.user).user if context.user else User()
    return Target(source, cluster, user, context.namespace or "default", name)


def _find(source: str, what: str, entries: list[_N], name: str) -> _N:
    for entry in entries:
        if entry.name == name:
            return entry
    raise UserError(f"{source}: there is no {what} named {name!r}")


def _with(section: _S, **fields: object) -> _S:
    return section.model_copy(update=fields)


def _anchored(section: _S, folder: Path, *fields: str) -> _S:
    return _with(section, **{field: str(folder / path) for field in fields if (path := getattr(section, field))})


def _anchored_user(user: User, folder: Path) -> User:
    if user.exec and os.sep in user.exec.command:  # A bare command is looked up in PATH.
        user = _with(user, exec=_anchored(user.exec, folder, "command"))
    return _anchored(user, folder, "token_file", "client_certificate", "client_key")

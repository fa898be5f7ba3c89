"""Runs a kubeconfig's credential plugin. The client library's runner cannot be stopped, and logs what it prints."""

import asyncio
import base64
import os
from contextlib import suppress
from subprocess import DEVNULL, PIPE

from pydantic import AwareDatetime, BaseModel, ConfigDict, ValidationError
from pydantic.alias_generators import to_camel
from pydantic_core import to_json

from api.errors import UserError
from api.objects import Object, present
from reconciler.kube.kubeconfig import Cluster, Exec

TIMEOUT = 120.0  # Time enough for a person to log in with a browser.
_STDIN = 0


class Issued(BaseModel):
    model_config = ConfigDict(frozen=True, alias_generator=to_camel)

    token: str = ""
    client_certificate_data: str = ""
    client_key_data: str = ""
    expiration_timestamp: AwareDatetime | None = None


class _ExecCredential(BaseModel):
    status: Issued


async def run(plugin: Exec, cluster: Cluster, authority: bytes) -> Issued:
    interactive = _is_interactive(plugin)
    spec: Object = {"interactive": interactive}
    if plugin.provide_cluster_info:
        spec["cluster"] = _cluster_info(cluster, authority)
    request = to_json({"apiVersion": plugin.api_version, "kind": "ExecCredential", "spec": spec}).decode()
    env = {**os.environ, **{entry.name: entry.value for entry in plugin.env}, "KUBERNETES_EXEC_INFO": request}
    output = await _output(plugin, env, interactive)
    with suppress(ValidationError):
        issued = _ExecCredential.model_validate_json(output).status
        if issued.token or issued.client_certificate_data:
            return issued
    raise _failure(plugin, "did not print an ExecCredential with a token or a certificate")


def _is_interactive(plugin: Exec) -> bool:
    """Returns whether the plugin gets our standard input. As with kubectl, only a terminal is passed on."""
    if plugin.interactive_mode == "Always" and not os.isatty(_STDIN):
        raise _failure(plugin, "has interactiveMode Always, but standard input is not a terminal")
    return plugin.interactive_mode != "Never" and os.isatty(_STDIN)


def _cluster_info(cluster: Cluster, authority: bytes) -> Object:
    extensions = {entry.name: entry.extension for entry in cluster.extensions}
    fields = {
        "server": cluster.server,
        "tls-server-name": cluster.tls_server_name,
        "insecure-skip-tls-verify": cluster.insecure_skip_tls_verify,
        "certificate-authority-data": base64.b64encode(authority).decode(),
        "proxy-url": cluster.proxy_url,
        "config": extensions.get("client.authentication.k8s.io/exec"),
    }
    return present(**fields)


async def _output(plugin: Exec, env: dict[str, str], interactive: bool) -> bytes:
    try:
        # It shares our stderr, as it does kubectl's, to tell the user how to log in.
        process = await asyncio.create_subprocess_exec(
            plugin.command, *plugin.args, env=env, stdin=None if interactive else DEVNULL, stdout=PIPE
        )
    except OSError as error:
        hint = " ".join(plugin.install_hint.split())
        raise _failure(plugin, ". ".join(filter(None, (f"cannot be run: {error.strerror}", hint)))) from None
    try:
        output, _ = await asyncio.wait_for(process.communicate(), None if interactive else TIMEOUT)
    except TimeoutError:
        raise _failure(plugin, f"did not finish in {TIMEOUT:g} seconds") from None
    finally:
        with suppress(ProcessLookupError):
            process.kill()
    if process.returncode:
        raise _failure(plugin, f"exited with status {process.returncode}")
    return output


def _failure(plugin: Exec, cause: str) -> UserError:
    return UserError(f"credential plugin {plugin.command} {cause}")

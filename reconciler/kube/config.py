"""Finds the cluster as kubectl does."""

import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from ipaddress import ip_address, ip_network
from pathlib import Path
from urllib.request import getproxies_environment

from aiohttp import ClientSession
from kubernetes_asyncio.client import Configuration
from kubernetes_asyncio.client.rest import RESTClientObject
from yarl import URL

from api.errors import UserError
from reconciler.kube import socks
from reconciler.kube.credentials import Credentials
from reconciler.kube.kubeconfig import Cluster, Target, User, merge, parse, read_file, select

SERVICE_ACCOUNT_DIR = "/var/run/secrets/kubernetes.io/serviceaccount"
MAX_UNTRUSTED_BYTES = 128 * 2**10


@dataclass(frozen=True)
class Connection:
    """Where a cluster is, and who we are to it."""

    server: str
    namespace: str
    credentials: Credentials
    server_name: str | None
    proxy: URL | None

    @property
    def http_proxy(self) -> URL | None:
        """Returns the proxy that each request names. A SOCKS proxy belongs to the session instead."""
        return None if self.proxy and self.proxy.scheme in socks.SCHEMES else self.proxy

    def new_session(self) -> ClientSession:
        if self.proxy and not self.http_proxy:
            return ClientSession(connector=socks.Connector(self.proxy))
        configuration = Configuration()
        configuration.trust_env = False  # Otherwise each request reads the environment and .netrc, in a thread.
        session: ClientSession = RESTClientObject(configuration, maxsize=0).pool_manager
        return session


async def load(kubeconfig: str | None, context: str | None) -> Connection:
    """Loads the given file, else those in KUBECONFIG, else ~/.kube/config, else the Pod's service account."""
    target = _find_target(kubeconfig, context)
    connection = _connect(target, lambda: _find_target(kubeconfig, target.context))
    await connection.credentials.current()
    return connection


def from_untrusted(kubeconfig: bytes) -> Connection:
    """Loads a kubeconfig that someone else wrote, which therefore may not run a program or read a file of ours."""
    if len(kubeconfig) > MAX_UNTRUSTED_BYTES:
        raise UserError(f"kubeconfig: larger than {MAX_UNTRUSTED_BYTES // 2**10} KiB")
    target = select("kubeconfig", parse("kubeconfig", kubeconfig, trusted=False), None)
    refused = {
        "exec": target.user.exec,
        "auth-provider": target.user.auth_provider,
        "tokenFile": target.user.token_file,
        "client-certificate": target.user.client_certificate,
        "client-key": target.user.client_key,
        "certificate-authority": target.cluster.certificate_authority,
    }
    if used := [field for field, value in refused.items() if value]:
        raise UserError(f"kubeconfig: only inline credentials are allowed here, not {', '.join(used)}")
    connection = _connect(target)
    connection.credentials.configured_tls()
    return connection


def _find_target(kubeconfig: str | None, context: str | None) -> Target:
    listed = os.environ.get("KUBECONFIG") or "~/.kube/config"
    candidates = [Path(os.path.expanduser(path)) for path in listed.split(os.pathsep) if path]
    paths = [Path(os.path.expanduser(kubeconfig))] if kubeconfig else list(filter(os.path.exists, candidates))
    config = merge(paths)
    if not (kubeconfig or context or config.current_context) and os.environ.get("KUBERNETES_SERVICE_HOST"):
        return _in_cluster()
    if not paths:
        raise UserError(f"no cluster to connect to: found no kubeconfig at {listed}; name one with --kubeconfig")
    return select(f"kubeconfig {os.pathsep.join(map(str, paths))}", config, context)


def _in_cluster() -> Target:
    folder = Path(os.environ.get("TOPOLOGIST_SERVICE_ACCOUNT_DIR") or SERVICE_ACCOUNT_DIR)
    host, port = os.environ["KUBERNETES_SERVICE_HOST"], os.environ.get("KUBERNETES_SERVICE_PORT", "443")
    server = f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}"
    namespace = read_file(folder / "namespace").decode().strip() if (folder / "namespace").exists() else ""
    return Target(
        f"service account {folder}",
        Cluster.model_validate({"server": server, "certificate-authority": str(folder / "ca.crt")}),
        User.model_validate({"tokenFile": str(folder / "token")}),
        namespace or "default",
    )


def _connect(target: Target, reread: Callable[[], Target] | None = None) -> Connection:
    server = _url(target.source, "server", target.cluster.server, "https", "http")
    host = server.host or ""
    if server.scheme == "http" and not _is_loopback(host):
        target = replace(target, user=User())  # Like kubectl, send no credentials over a network in the clear.
    proxy = target.cluster.proxy_url or _proxy_from_environment(server.scheme, host)
    return Connection(
        server=str(server.with_user(None).with_query(None).with_fragment(None)).rstrip("/"),
        namespace=target.namespace,
        credentials=Credentials(target, reread),
        server_name=(target.cluster.tls_server_name or None) if server.scheme == "https" else None,
        proxy=_url(target.source, "proxy", proxy, "http", "https", *socks.SCHEMES) if proxy else None,
    )


def _url(source: str, field: str, text: str, *schemes: str) -> URL:
    """Parses a URL that must have one of the schemes, or none, which stands for the first."""
    with suppress(ValueError):
        url = URL(text if "://" in text else f"{schemes[0]}://{text}")
        if url.scheme in schemes and url.host:
            return url
    *others, last = sorted(schemes)
    raise UserError(f"{source}: the {field} is not an {', '.join(others)} or {last} URL")


def _proxy_from_environment(scheme: str, host: str) -> str:
    # urllib's own check knows no address ranges, which is how NO_PROXY exempts a cluster's service network.
    proxies = getproxies_environment()
    exempt = (entry.strip().lower() for entry in proxies.get("no", "").split(","))
    if _is_loopback(host) or any(_covers(entry, host) for entry in exempt if entry):
        return ""
    return proxies.get(scheme, "")


def _is_loopback(host: str) -> bool:
    return host == "localhost" or _covers("127.0.0.0/8", host) or _covers("::1", host)


def _covers(entry: str, host: str) -> bool:
    try:
        network = ip_network(entry, strict=False)
    except ValueError:
        return entry == "*" or f".{host}".endswith("." + entry.partition(":")[0].lstrip("*."))
    with suppress(ValueError):
        return ip_address(host) in network
    return False

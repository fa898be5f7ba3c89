"""A real etcd and kube-apiserver on loopback."""

import base64
import contextlib
import http.client
import json
import secrets
from collections.abc import Iterator
from pathlib import Path

from api.objects import Object
from reconciler.sandbox import audit
from reconciler.sandbox.certs import Authority
from reconciler.sandbox.client import Api, ApiError
from reconciler.sandbox.process import Process, free_port, private_folder, wait_for
from reconciler.sandbox.tools import kubernetes_bin


def write_kubeconfig(path: Path, url: str, authority: Authority, user: Object, namespace: str = "default") -> Path:
    """Writes a kubeconfig, and returns its path. `user` is its user entry, such as `{"token": ...}`."""
    cluster = {"server": url, "certificate-authority-data": base64.b64encode(authority.cert).decode()}
    config = {
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": "sandbox",
        "clusters": [{"name": "sandbox", "cluster": cluster}],
        "users": [{"name": "sandbox", "user": user}],
        "contexts": [{"name": "sandbox", "context": {"cluster": "sandbox", "user": "sandbox", "namespace": namespace}}],
    }
    path.touch(0o600)
    path.write_text(json.dumps(config, indent=2))
    return path


class Server:
    """Made by `running_server()`. `api`, `token` and `kubeconfig` are the admin's; `authority` also signs users."""

    def __init__(self, binaries: Path, folder: Path, audited: bool) -> None:
        self.binaries, self.folder = binaries, folder
        self.authority = Authority()
        self.port = free_port()
        self.url = f"https://127.0.0.1:{self.port}"
        self.token = secrets.token_urlsafe(32)
        self.api = Api(self.port, self.authority.client_context(), self.token)
        self.kubeconfig = write_kubeconfig(folder / "kubeconfig", self.url, self.authority, {"token": self.token})
        self.audit = audit.AuditLog(folder / "audit.log")
        self._audited = audited
        self._etcd_url = f"https://127.0.0.1:{free_port()}"
        self._processes: dict[str, Process] = {}
        self._write_files()

    @property
    def pids(self) -> list[int]:
        return [process.pid for process in self._processes.values()]

    def start(self) -> None:
        """Starts whichever of the two is not running, and waits until requests are served."""
        for name, flags in ("etcd", self._etcd_flags()), ("kube-apiserver", self._apiserver_flags()):
            if name not in self._processes:
                argv = [str(self.binaries / name), *(f"--{flag}={value}" for flag, value in flags.items())]
                # An empty environment, as etcd takes settings from it and both would obey HTTPS_PROXY.
                self._processes[name] = Process(name, argv, self.folder / f"{name}.log", env={})
        wait_for("kube-apiserver to be ready", self._is_ready)

    def stop(self) -> None:
        """Kills kube-apiserver. `start` brings it back on the same port, with the same objects."""
        self._processes.pop("kube-apiserver").kill()

    def restart(self) -> None:
        self.stop()
        self.start()

    def check(self) -> None:
        """Raises if etcd or kube-apiserver has ended by itself."""
        for process in self._processes.values():
            process.check()

    def close(self) -> None:
        self.api.close()
        while self._processes:
            self._processes.popitem()[1].kill()

    def _is_ready(self) -> bool:
        self.check()
        try:
            self.api.request("GET", "/readyz")
            self.api.request("GET", "/api/v1/namespaces/default")
        except (OSError, http.client.HTTPException, ApiError):
            return False
        return True

    def _write_files(self) -> None:
        (self.folder / "ca.crt").write_bytes(self.authority.cert)
        self.authority.serving().write(self.folder, "apiserver")
        self.authority.client("service-accounts").write(self.folder, "service-accounts")
        (self.folder / "tokens.csv").write_text(f"{self.token},admin,admin,system:masters\n")
        (self.folder / "audit.json").write_text(json.dumps(audit.POLICY))
        # Without certificates of its own, etcd would let any local user past the API server's authorization.
        etcd = Authority("etcd")
        (self.folder / "etcd-ca.crt").write_bytes(etcd.cert)
        etcd.serving().write(self.folder, "etcd")
        etcd.client("kube-apiserver").write(self.folder, "etcd-client")

    def _etcd_flags(self) -> dict[str, object]:
        tls = {
            "cert-file": self.folder / "etcd.crt",
            "key-file": self.folder / "etcd.key",
            "trusted-ca-file": self.folder / "etcd-ca.crt",
            "client-cert-auth": "true",
        }
        return {
            **tls,
            **{f"peer-{flag}": value for flag, value in tls.items()},
            "data-dir": self.folder / "etcd",
            "listen-client-urls": self._etcd_url,
            "advertise-client-urls": self._etcd_url,
            "listen-peer-urls": "https://127.0.0.1:0",
            "enable-grpc-gateway": "false",
            "unsafe-no-fsync": "true",
            # Milliseconds. A lone member still waits for an election before it serves.
            "heartbeat-interval": 20,
            "election-timeout": 100,
        }

    def _apiserver_flags(self) -> dict[str, object]:
        auditing = {
            "audit-policy-file": self.folder / "audit.json",
            "audit-log-path": self.folder / "audit.log",
            "audit-log-maxsize": 100_000,  # Megabytes: never rotate it under its reader.
        }
        return {
            **(auditing if self._audited else {}),
            "etcd-servers": self._etcd_url,
            "etcd-cafile": self.folder / "etcd-ca.crt",
            "etcd-certfile": self.folder / "etcd-client.crt",
            "etcd-keyfile": self.folder / "etcd-client.key",
            "bind-address": "127.0.0.1",
            "advertise-address": "127.0.0.1",
            "secure-port": self.port,
            "endpoint-reconciler-type": "none",  # Any other type refuses to advertise loopback.
            "tls-cert-file": self.folder / "apiserver.crt",
            "tls-private-key-file": self.folder / "apiserver.key",
            "client-ca-file": self.folder / "ca.crt",
            "token-auth-file": self.folder / "tokens.csv",
            "authorization-mode": "RBAC",
            "service-cluster-ip-range": "10.0.0.0/24",
            "service-account-issuer": "https://kubernetes.default.svc",
            "service-account-key-file": self.folder / "service-accounts.crt",
            "service-account-signing-key-file": self.folder / "service-accounts.key",
            "disable-admission-plugins": "ServiceAccount",  # Nothing here makes each namespace's default account.
        }


@contextlib.contextmanager
def running_server(audited: bool = False) -> Iterator[Server]:
    """Runs an empty API server, and removes it with all its files at the end of the block."""
    binaries = kubernetes_bin()
    with private_folder() as folder, contextlib.closing(Server(binaries, folder, audited)) as server:
        server.start()
        yield server

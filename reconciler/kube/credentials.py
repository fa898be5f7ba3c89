"""Keeps a kubeconfig user's token and certificate fresh."""

import asyncio
import math
import ssl
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import lru_cache
from urllib.parse import quote

import structlog
from kubernetes_asyncio.client import Configuration
from kubernetes_asyncio.config.kube_config import KubeConfigLoader

from api.errors import UserError
from api.objects import present
from reconciler.kube import exec_plugin, metrics, oidc
from reconciler.kube.kubeconfig import Target, User, read_file

REREAD_SECONDS = 60.0
MIN_REFRESH_SECONDS = 1.0  # A server that refuses everything must not make us run a plugin for each request.

log = structlog.get_logger()


@dataclass(frozen=True)
class Identity:
    """What one request presents. Connections are pooled by `tls`, so a new certificate gets new ones."""

    headers: tuple[tuple[str, str], ...] = field(repr=False)
    tls: ssl.SSLContext


class Credentials:
    def __init__(self, target: Target, reread: Callable[[], Target] | None = None) -> None:
        """Keeps the target's credentials. `reread` loads its kubeconfig again, where kubectl saves an OIDC token."""
        self._target, self._reread = target, reread
        self._tls = lru_cache(maxsize=1)(self._build_tls)
        self._identity: Identity | None = None
        self._due = self._refreshed = -math.inf
        self._refreshing: asyncio.Task[Identity] | None = None

    async def current(self) -> Identity:
        if self._identity and time.monotonic() < self._due:
            return self._identity
        if not self._refreshing or self._refreshing.done():
            self._refreshing = asyncio.create_task(self._refresh())
        # Shared, and shielded so that a caller with a short deadline cannot keep killing a slow plugin.
        return await asyncio.shield(self._refreshing)

    async def replace(self, rejected: Identity) -> bool:
        """Renews the credentials after a 401, and returns whether there are different ones to try."""
        if self._identity is rejected and time.monotonic() - self._refreshed >= MIN_REFRESH_SECONDS:
            self._due = -math.inf
        return await self.current() != rejected

    def configured_tls(self) -> ssl.SSLContext:
        """Builds the TLS context from the certificates that the kubeconfig holds or names."""
        user = self._target.user
        certificate = _content(user.client_certificate_data, user.client_certificate)
        return self._tls(self._authority(), certificate, _content(user.client_key_data, user.client_key))

    async def _refresh(self) -> Identity:
        previous = self._identity
        try:
            identity, lifetime = await self._obtain()
        except UserError as error:
            if not previous:
                raise
            # The old ones may still work: a certificate and its key are not replaced in the same instant.
            log.warning("Cannot refresh credentials", error=str(error))
            metrics.CREDENTIAL_REFRESHES.labels("failed").inc()
            identity, lifetime = previous, 5 * MIN_REFRESH_SECONDS
        else:
            if previous:
                metrics.CREDENTIAL_REFRESHES.labels("unchanged" if identity == previous else "changed").inc()
        now = time.monotonic()
        self._identity, self._due = identity, now + max(lifetime, MIN_REFRESH_SECONDS)
        self._refreshed = now if previous else -math.inf
        return identity

    async def _obtain(self) -> tuple[Identity, float]:
        """Returns the identity, and the seconds until it should be obtained again."""
        user = self._target.user
        authorization, tls = await self._configured_authorization(), self.configured_tls()
        if not user.exec or authorization or user.client_certificate or user.client_certificate_data:
            return self._present(authorization, tls), REREAD_SECONDS
        authority = self._authority()
        issued = await exec_plugin.run(user.exec, self._target.cluster, authority)
        tls = self._tls(authority, issued.client_certificate_data.encode(), issued.client_key_data.encode())
        left = issued.expiration_timestamp.timestamp() - time.time() if issued.expiration_timestamp else math.inf
        return self._present(issued.token and f"Bearer {issued.token}", tls), max(left - 10, left / 2)

    async def _configured_authorization(self) -> str:
        user = self._target.user
        # The library gets no auth-provider: it would send the refresh token to an issuer that it has not verified.
        fields = {"token": self._token(), "username": user.username, "password": user.password}
        config = {
            "contexts": [{"name": "it", "context": {"cluster": "it", "user": "it"}}],
            "clusters": [{"name": "it", "cluster": {"server": self._target.cluster.server}}],
            "users": [{"name": "it", "user": present(**fields)}],
        }
        configuration = Configuration()
        try:
            await KubeConfigLoader(config, active_context="it").load_and_set(configuration)
        except Exception as error:  # It fails in many ways, and may quote a token.
            raise UserError(
                f"{self._target.source}: the user's credentials cannot be read ({type(error).__name__})"
            ) from None
        return str(configuration.api_key.get("BearerToken", ""))

    def _token(self) -> str:
        """Returns the bearer token, by kubectl's precedence: the file, the inline token, then the auth-provider."""
        user = self._target.user
        if user.token_file:
            try:
                if token := read_file(user.token_file).decode(errors="replace").strip():
                    return token
                raise UserError(f"the token file {user.token_file} is empty")
            except UserError:
                if not user.token:
                    raise
        if user.token or not user.auth_provider:
            return user.token
        if self._identity and self._reread and (saved := self._reread()).cluster == self._target.cluster:
            return oidc.id_token(saved.source, saved.user.auth_provider or user.auth_provider)
        return oidc.id_token(self._target.source, user.auth_provider)

    def _present(self, authorization: str, tls: ssl.SSLContext) -> Identity:
        headers = [("Authorization", authorization.strip()), *_impersonation(self._target.user)]
        if not all(value.isprintable() for _, value in headers):
            raise UserError(f"{self._target.source}: the token or user name has a control character in it")
        return Identity(tuple((name, value) for name, value in headers if value), tls)

    def _authority(self) -> bytes:
        return _content(self._target.cluster.certificate_authority_data, self._target.cluster.certificate_authority)

    def _build_tls(self, authority: bytes, certificate: bytes, key: bytes) -> ssl.SSLContext:
        try:
            tls = ssl.create_default_context(cadata=authority.decode("ascii", "backslashreplace") or None)
        except (ssl.SSLError, ValueError):
            raise UserError(f"{self._target.source}: the certificate authority is not a PEM certificate") from None
        tls.verify_flags &= ~ssl.VERIFY_X509_STRICT  # Go accepts, and older clusters have, authorities that fail it.
        tls.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # As in Go, the authority need not be a root.
        if self._target.cluster.insecure_skip_tls_verify:
            if authority:  # kubectl refuses this too: whoever names an authority expects it to be checked.
                cause = "insecure-skip-tls-verify cannot be set beside a certificate authority; remove one of them"
                raise UserError(f"{self._target.source}: {cause}")
            tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
        if certificate or key:
            self._add_certificate(tls, certificate + b"\n" + key)
        return tls

    def _add_certificate(self, tls: ssl.SSLContext, pem: bytes) -> None:
        try:
            with tempfile.NamedTemporaryFile(buffering=0) as file:  # The ssl module reads keys only from files.
                file.write(pem)
                tls.load_cert_chain(file.name, password="")
        except ssl.SSLError:
            cause = "the client certificate and key are not a matching, unencrypted PEM pair"
            raise UserError(f"{self._target.source}: {cause}") from None
        except OSError as error:
            raise UserError(f"a client certificate needs a writable temporary folder: {error.strerror}") from None


def _content(data: bytes, path: str) -> bytes:
    return data or (read_file(path) if path else b"")


def _impersonation(user: User) -> list[tuple[str, str]]:
    extra = user.as_user_extra
    return [
        ("Impersonate-User", user.as_user),
        ("Impersonate-Uid", user.as_uid),
        *(("Impersonate-Group", group) for group in user.as_groups),
        *((f"Impersonate-Extra-{quote(key, safe='')}", value) for key in extra for value in extra[key]),
    ]

"""Flags for runtime extensions. What they need is imported on use, so that `render` starts fast."""

from collections.abc import AsyncIterator, Iterable, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass, fields
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

from api.errors import UserError
from reconciler.commands.flags import no_effect
from reconciler.core.questions import OFFLINE, Answerer
from reconciler.sources.files import Document

if TYPE_CHECKING:
    from reconciler.kube.client import Client
    from reconciler.sources.extensions.preview import Named
    from reconciler.sources.extensions.transport import ClientCertificate


@dataclass(frozen=True, kw_only=True)
class _CertificateFlags:
    runtime_extension_client_cert_file: Annotated[
        Path | None, Parameter(help="The client certificate to present to extensions, as PEM.")
    ] = None
    runtime_extension_client_key_file: Annotated[
        Path | None, Parameter(help="The private key of that client certificate.")
    ] = None

    def certificate(self) -> "ClientCertificate | None":
        from reconciler.sources.extensions.transport import ClientCertificate

        cert, key = self.runtime_extension_client_cert_file, self.runtime_extension_client_key_file
        if not cert and not key:
            return None
        if not cert or not key:
            raise UserError("--runtime-extension-client-cert-file and --runtime-extension-client-key-file go together")
        certificate = ClientCertificate(cert, key)
        certificate.context(b"")  # Bad files are refused now, not at the first call.
        return certificate


@Parameter(name="*", group="Runtime extensions")
@dataclass(frozen=True, kw_only=True)
class OfflineExtensions(_CertificateFlags):
    """Holds the extension flags of commands that change nothing."""

    extension: Annotated[
        tuple[str, ...],
        Parameter(
            consume_multiple=False,
            negative=(),
            show_default=False,
            help="NAME=URL: where to call the extension whose ExtensionConfig is NAME. Repeatable.",
        ),
    ] = ()
    extension_ca_file: Annotated[
        Path | None,
        Parameter(help="The CA certificates to trust for --extension. Default: those in its ExtensionConfig."),
    ] = None

    @contextmanager
    def answerer(self, documents: Iterable[Document] = ()) -> Iterator[Answerer]:
        """Builds an answerer, with settings from any ExtensionConfig in `documents`. Not for a running event loop."""
        if not self.extension:
            for flag in (each.name for each in fields(self) if getattr(self, each.name)):
                no_effect(f"--{flag.replace('_', '-')}", "from files, only an extension in --extension is called")
            yield OFFLINE
            return
        from reconciler.sources.extensions import preview

        with preview.offline(named := self._named(), (document.object for document in documents)) as answerer:
            yield answerer
        _check_used(named)

    @asynccontextmanager
    async def live(self, client: "Client") -> AsyncIterator[Answerer]:
        """Calls an extension where --extension says, or else where the cluster's ExtensionConfig does."""
        from reconciler.sources.extensions import preview

        if self.extension_ca_file and not self.extension:
            no_effect("--extension-ca-file", "it is only for the addresses in --extension")
        async with preview.live(named := self._named(), client) as answerer:
            yield answerer
        _check_used(named)

    def _named(self) -> "Named":
        from reconciler.sources.extensions.preview import Named

        return Named(_urls(self.extension), _read_ca(self.extension_ca_file), self.certificate())


@Parameter(name="*", group="Runtime extensions")
@dataclass(frozen=True, kw_only=True)
class ExtensionFlags(_CertificateFlags):
    """Holds the extension flags of `run`."""

    runtime_extension_read_only: Annotated[
        bool, Parameter(help="Leave discovery to Cluster API's core manager, and only read ExtensionConfigs.")
    ] = False


def _check_used(named: "Named") -> None:
    for name in sorted(named.urls.keys() - named.used):
        no_effect(f"--extension {name}", "no class that was read calls an extension of that name")


def _urls(given: Iterable[str]) -> dict[str, str]:
    from reconciler.sources.extensions.protocol import https_url

    urls: dict[str, str] = {}
    for text in given:
        name, equals, url = text.partition("=")
        if not name or not equals or "/" in name:
            raise UserError("--extension takes NAME=URL, where NAME is what follows the dot in the class's handlers")
        try:
            https_url(url)
        except UserError as error:
            raise UserError(f"--extension {name}: the address {error}") from None
        if urls.setdefault(name, url) != url:
            raise UserError(f"--extension {name} is given twice, with different URLs")
    return urls


def _read_ca(path: Path | None) -> bytes | None:
    try:
        ca = path.read_bytes() if path else None
    except OSError as error:
        raise UserError(f"--extension-ca-file: cannot read {path}: {error.strerror}") from None
    if ca is not None and b"-----BEGIN CERTIFICATE-----" not in ca:
        raise UserError(f"--extension-ca-file: {path} holds no PEM certificate")
    return ca


NO_EXTENSIONS = OfflineExtensions()

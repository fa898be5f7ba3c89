"""A serving certificate that follows its files."""

import ssl
from pathlib import Path

import structlog

from api.errors import UserError

log = structlog.get_logger()


class Certificate:
    """Reloads the certificate's files on new connections. A pair that does not load leaves the last good one in use."""

    def __init__(self, cert: Path, key: Path) -> None:
        self._files = cert, key
        try:
            self._seen = self._read()
            self.context = self._load()
        except OSError as error:
            raise UserError(f"cannot load a certificate from {cert} and {key}: {_cause(error)}") from None

    def _read(self) -> list[bytes]:
        return [path.read_bytes() for path in self._files]

    def _load(self) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(*self._files, password="")  # Or an encrypted key would prompt on the terminal.
        context.sni_callback = self._on_hello
        return context

    def _on_hello(self, connection: ssl.SSLSocket | ssl.SSLObject, _name: str | None, _: object) -> None:
        try:
            if (contents := self._read()) != self._seen:
                self._seen = contents
                self.context = self._load()
                log.info("Loaded a new certificate", file=str(self._files[0]))
        except OSError as error:
            log.warning(
                "Cannot load a new certificate; keeping the last", file=str(self._files[0]), error=_cause(error)
            )
        connection.context = self.context


def _cause(error: OSError) -> str:
    return "they are not a PEM certificate and its key" if isinstance(error, ssl.SSLError) else str(error.strerror)

"""One HTTPS exchange with an extension: verified, never redirected, and bounded in time and size."""

import asyncio
import functools
import os
import ssl
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import aiohttp
from pydantic_core import from_json, to_json

from api.errors import Unavailable, UserError
from api.extension import Handler
from api.objects import Object
from reconciler.core.questions import ExtensionFailed
from reconciler.sources.extensions.protocol import Extension, timeout_of

MAX_ANSWER_BYTES = 16 * 2**20
_HEADERS = {"Content-Type": "application/json", "Accept-Encoding": "identity", "User-Agent": "topologist"}


class NoAnswer(ExtensionFailed, Unavailable):
    """The kind of failure that `failurePolicy: Ignore` ignores."""


@dataclass(frozen=True)
class ClientCertificate:
    cert: Path
    key: Path

    def context(self, ca: bytes) -> ssl.SSLContext:
        """Returns the TLS context, rebuilt when either file has been replaced."""
        try:
            return _context(ca, self, *(path.stat().st_mtime_ns for path in (self.cert, self.key)))
        except OSError as error:
            cause = "they are not a PEM certificate and its key" if isinstance(error, ssl.SSLError) else error.strerror
            raise UserError(f"cannot load the client certificate from {self.cert} and {self.key}: {cause}") from None


class Transport:
    def __init__(self, certificate: ClientCertificate | None = None) -> None:
        self._certificate = certificate
        # A limit here would be shared, and one slow extension could use it up.
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),
            cookie_jar=aiohttp.DummyCookieJar(),
            headers=_HEADERS,
            auto_decompress=False,
        )

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._session.close()

    async def post(self, extension: Extension, handler: Handler, request: Object) -> Object:
        context = self._certificate.context(extension.ca) if self._certificate else _context(extension.ca)
        exchange = functools.partial(self._exchange, extension, handler, to_json(request), context)
        try:
            async with asyncio.timeout(timeout_of(handler)):
                try:
                    return await exchange()
                except aiohttp.ClientConnectorError:
                    raise
                except aiohttp.ClientConnectionError:
                    # The server may have closed an idle connection just as we took it. Any call may be repeated.
                    return await exchange()
        except TimeoutError:
            raise NoAnswer(f"no answer within {timeout_of(handler)}s") from None
        except (aiohttp.ClientError, OSError) as error:
            raise NoAnswer(_cause(error, extension)) from None

    async def _exchange(self, extension: Extension, handler: Handler, body: bytes, context: ssl.SSLContext) -> Object:
        async with self._session.post(
            extension.address(handler),
            data=body,
            ssl=context,
            server_hostname=extension.server_name,
            allow_redirects=False,
        ) as response:
            if response.status != 200:
                redirect = ", and redirects are not followed" if 300 <= response.status < 400 else ""
                raise NoAnswer(f"it answered HTTP {response.status}{redirect}")
            text = bytearray()
            async for chunk in response.content.iter_any():
                text += chunk
                if len(text) > MAX_ANSWER_BYTES:
                    raise NoAnswer(f"its answer is larger than {MAX_ANSWER_BYTES // 2**20} MiB")
        try:
            answer = from_json(text, allow_inf_nan=False)
        except ValueError:
            answer = None
        if not isinstance(answer, dict):
            raise NoAnswer("its answer is not a JSON object")
        return answer


@functools.lru_cache(maxsize=64)
def _context(ca: bytes, certificate: ClientCertificate | None = None, *_modified: int) -> ssl.SSLContext:
    try:
        # A bundle may have comments in any language around its certificates.
        context = ssl.create_default_context(cadata=(ca.decode("ascii", "ignore") or " ") if ca else None)
    except ssl.SSLError:
        raise UserError("its CA bundle holds no PEM certificate") from None
    # Go trusts any certificate in a bundle, root or not, and is not strict about their extensions.
    context.verify_flags = ssl.VERIFY_X509_PARTIAL_CHAIN
    if certificate:
        context.load_cert_chain(certificate.cert, certificate.key, password="")
    return context


def _cause(error: Exception, extension: Extension) -> str:
    """Describes a failure in our own words, since aiohttp's can quote what the server sent."""
    address = f"{extension.url.host}:{extension.url.port}"
    match error:
        case aiohttp.ClientConnectorCertificateError():
            return (
                f"the certificate of {address} is not trusted: {getattr(error.certificate_error, 'verify_message', '')}"
            )
        case aiohttp.ClientSSLError():
            return f"the TLS handshake with {address} failed"
        case aiohttp.ClientConnectorDNSError():
            return f"cannot resolve {extension.url.host}"
        case aiohttp.ClientConnectorError():
            return f"cannot connect to {address}" + (f": {os.strerror(error.errno)}" if error.errno else "")
    return f"the connection to {address} ended without a whole HTTP answer"

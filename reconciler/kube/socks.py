"""Connects through a SOCKS5 proxy. aiohttp-socks would check the certificate without `tls-server-name`."""

import asyncio
import socket
import ssl
from typing import Any

import aiohttp
from aiohttp.abc import AbstractResolver, ResolveResult
from aiohttp.client_proto import ResponseHandler
from python_socks import ProxyError, ProxyType
from python_socks.async_.asyncio import Proxy
from yarl import URL

SCHEMES = ("socks5", "socks5h")
_DEFAULT_PORT = 1080


class ProxyRefused(aiohttp.ClientConnectionError):
    """The proxy refused our password, could not reach the server, or does not speak SOCKS5."""


class _LeftToProxy(AbstractResolver):
    """Passes a name on unresolved, as kubectl does: it may be known only behind the proxy."""

    async def resolve(self, host: str, port: int = 0, family: int = socket.AF_INET) -> list[ResolveResult]:
        return [{"hostname": host, "host": host, "port": port, "family": family, "proto": 0, "flags": 0}]

    async def close(self) -> None:
        pass


class Connector(aiohttp.TCPConnector):
    def __init__(self, proxy: URL) -> None:
        super().__init__(limit=0, resolver=_LeftToProxy())
        address = proxy.host or "", proxy.port or _DEFAULT_PORT
        self._socks = Proxy(ProxyType.SOCKS5, *address, proxy.user, proxy.password, rdns=True)

    async def _wrap_create_connection(
        self,
        *args: Any,
        addr_infos: list[aiohttp.AddrInfoType],
        req: aiohttp.ClientRequest,
        timeout: aiohttp.ClientTimeout,
        client_error: type[Exception] = aiohttp.ClientConnectorError,
        **kwargs: Any,
    ) -> tuple[asyncio.Transport, ResponseHandler]:
        host, port, *_ = addr_infos[0][4]
        try:
            tunnel = await self._socks.connect(host, port, timeout.sock_connect)
            return await asyncio.get_running_loop().create_connection(*args, **kwargs, sock=tunnel)
        except ProxyError:
            raise ProxyRefused from None
        except ssl.CertificateError as error:
            raise aiohttp.ClientConnectorCertificateError(req.connection_key, error) from None
        except TimeoutError:
            raise
        except OSError as error:
            kind = aiohttp.ClientConnectorSSLError if isinstance(error, ssl.SSLError) else client_error
            raise kind(req.connection_key, error) from None

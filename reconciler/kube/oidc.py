"""Reads the token of a kubeconfig's `auth-provider`. It is never refreshed: only kubectl saves a rotated token."""

import base64
import time
from contextlib import suppress

from pydantic_core import from_json

from api.errors import UserError
from api.objects import Object, dig


def id_token(source: str, provider: Object) -> str:
    if (name := provider.get("name")) != "oidc":
        raise UserError(f"{source}: auth-provider {name!r} is not supported; use an exec plugin")
    token = str(dig(provider, "config", "id-token") or "")
    if not token or _has_expired(token):
        state = "has expired" if token else "is missing"
        raise UserError(f"{source}: the OIDC id-token {state}; refresh it with kubectl, as by `kubectl auth whoami`")
    return token


def _has_expired(token: str) -> bool:
    """Returns whether the token says that it has expired. One that cannot be read is left to the server."""
    with suppress(ValueError, IndexError, TypeError):
        claims = from_json(base64.urlsafe_b64decode(token.split(".")[1] + "=="))
        return float(dig(claims, "exp")) <= time.time()
    return False

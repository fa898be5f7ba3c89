"""Lets the `topologist` command import kubernetes-asyncio without its typed models, which it never uses."""

import importlib
import importlib.util
import sys

_CLIENT = "kubernetes_asyncio.client"
_MODULES = {"ApiClient": "api_client", "Configuration": "configuration"}


def skip_models() -> None:
    """Registers the library's packages without running their `__init__`, which imports hundreds of models.

    This changes `sys.modules` for the whole process, so only the command's entry point may call it.
    """
    if "kubernetes_asyncio" in sys.modules:
        return
    for name in "kubernetes_asyncio", _CLIENT, f"{_CLIENT}.models":
        spec = importlib.util.find_spec(name)
        assert spec
        sys.modules[name] = importlib.util.module_from_spec(spec)
    vars(sys.modules[_CLIENT])["__getattr__"] = _from_own_module


def _from_own_module(name: str) -> object:
    if name not in _MODULES:
        raise AttributeError(name)
    return getattr(importlib.import_module(f"{_CLIENT}.{_MODULES[name]}"), name)

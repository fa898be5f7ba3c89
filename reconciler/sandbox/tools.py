"""Programs from conda-forge, fetched once into the user's cache folder."""

import asyncio
import fcntl
import hashlib
import os
import platform
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path

import rattler

from api.errors import UserError

# conda-forge began to build for other platforms only at later versions.
_PIN = "==" if (sys.platform, platform.machine()) == ("linux", "x86_64") else ">="
KUBERNETES = (f"kubernetes-server{_PIN}1.34.3", f"kubernetes-client{_PIN}1.34.3", f"etcd{_PIN}3.4.16")
_NEEDED = ("etcd", "kube-apiserver")


def kubernetes_bin() -> Path:
    """Returns the folder that holds etcd and kube-apiserver: `K8S_BIN`, or else our own copy."""
    if override := os.environ.get("K8S_BIN"):
        if missing := [name for name in _NEEDED if not shutil.which(name, path=override)]:
            raise UserError(f"K8S_BIN: {override} has no {' and no '.join(missing)}")
        return Path(override).absolute()
    try:
        return ensure_tools(KUBERNETES)
    except UserError as error:
        raise UserError(f"{error}; or set K8S_BIN to a folder that holds etcd and kube-apiserver") from error


def ensure_tools(specs: Sequence[str]) -> Path:
    """Returns the `bin` folder of an environment with these conda packages, such as `["kustomize==5.7.1"]`."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute() / "topologist"
    prefix = cache / hashlib.sha256(" ".join(sorted(specs)).encode()).hexdigest()[:12]
    # Written last, so that an interrupted download is never taken for a whole one.
    complete = prefix / ".complete"
    if complete.exists():
        return prefix / "bin"
    try:
        cache.mkdir(parents=True, exist_ok=True)
        with (cache / "lock").open("w") as lock:
            print(f"Fetching {', '.join(specs)} from conda-forge into {prefix} (once)", file=sys.stderr)
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not complete.exists():
                shutil.rmtree(prefix, ignore_errors=True)
                asyncio.run(_install(specs, prefix, cache))
                complete.touch()
    except Exception as error:  # The errors of py-rattler have no narrower common base.
        raise UserError(f"cannot fetch {', '.join(specs)}: {' '.join(str(error).split())}") from error
    return prefix / "bin"


async def _install(specs: Sequence[str], prefix: Path, cache: Path) -> None:
    records = await rattler.solve(
        ["conda-forge"],
        specs,
        gateway=rattler.Gateway(cache_dir=cache / "index", show_progress=True),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(records, target_prefix=prefix, cache_dir=cache / "packages", show_progress=True)

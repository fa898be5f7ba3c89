"""The real helm, kustomize, kubectl and promtool."""

import os
import runpy
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest
import yaml

from reconciler.sandbox.controller import environment
from reconciler.sandbox.tools import ensure_tools
from tests.support.repository import kustomize_binary

ROOT = Path(__file__).resolve().parents[2]
CONFIG = ROOT / "config"
CHART = CONFIG / "chart"
NAMESPACE = "topologist-system"
HELM = runpy.run_path(str(ROOT / "hack" / "manifests"))["HELM"]


class Failed(Exception):
    """A program's output, when its exit status is not 0."""


def run(*argv, stdin="", **options):
    done = subprocess.run([*map(str, argv)], input=stdin, capture_output=True, text=True, check=False, **options)
    if done.returncode:
        raise Failed(f"{' '.join(map(str, argv))}\n{done.stdout}{done.stderr}")
    return done.stdout


def objects(text):
    return list(filter(None, yaml.load_all(text, yaml.CSafeLoader)))


def one(found, kind, name="topologist"):
    (match,) = (obj for obj in found if (obj["kind"], obj["metadata"]["name"]) == (kind, name))
    return match


def container(deployment):
    (only,) = deployment["spec"]["template"]["spec"]["containers"]
    return only


def helm(*args, kubeconfig=os.devnull, stdin=""):
    return run(ensure_tools([HELM]) / "helm", *args, stdin=stdin, env=environment(kubeconfig))


def chart(*args, values="", namespace=NAMESPACE):
    """The chart's objects, with `values` as the text of a values file."""
    return objects(helm("template", "topologist", CHART, "-n", namespace, "-f", "-", *args, stdin=values))


def kustomize(*folders):
    return [obj for folder in folders for obj in objects(run(kustomize_binary(), "build", CONFIG / folder))]


def kubectl(server, *args, stdin=""):
    argv = [server.binaries / "kubectl", f"--cache-dir={server.folder / 'kubectl'}", *args]
    return run(*argv, stdin=stdin, env=environment(server.kubeconfig))


def apply(server, found, *flags):
    """An unknown field is an error, and so is any warning, such as that a Pod is not `restricted`."""
    strict = "--server-side", "--validate=strict", "--warnings-as-errors"
    return kubectl(server, "apply", *strict, *flags, "-f", "-", stdin=yaml.safe_dump_all(found))


def promtool():
    """From PATH, or else unpacked from the distribution's package: conda-forge's Prometheus comes without it."""
    if found := shutil.which("promtool"):
        return found
    cached = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "topologist" / "promtool"
    if not cached.exists():
        if not shutil.which("apt-get"):
            pytest.fail("put promtool on PATH")
        cached.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=cached.parent) as folder:
            _unpack_promtool(Path(folder)).rename(cached)
    return cached


def _unpack_promtool(folder):
    """With package lists of its own, so that it needs no root and leaves the system's alone."""
    (folder / "partial").mkdir()
    own = "-o", f"Dir::State::Lists={folder}", "-o", f"Dir::Cache={folder}"
    run("apt-get", *own, "update")
    # Newer releases package it apart.
    package = "promtool" if run("apt-cache", *own, "search", "--names-only", "^promtool$") else "prometheus"
    run("apt-get", *own, "download", package, cwd=folder)
    run("dpkg-deb", "--extract", *folder.glob("*.deb"), folder / "root")
    return folder / "root" / "usr" / "bin" / "promtool"

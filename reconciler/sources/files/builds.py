"""`-k`: builds a kustomization with the user's own kustomize or kubectl."""

import json
import os
import shlex
import shutil
import tempfile
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

from api.errors import UserError
from api.objects import Ref, dig
from reconciler.sources.files.document import Document
from reconciler.sources.files.kustomization import kustomization_in
from reconciler.sources.files.origins import ORIGIN, Origins, Parse
from reconciler.sources.files.programs import run
from reconciler.sources.files.sources import Source, decoded

COMMAND_VARIABLE = "TOPOLOGIST_KUSTOMIZE"
_COMMANDS = (("kustomize", "build"), ("kubectl", "kustomize"))


def build(directory: str, objects: Callable[[Source], list[Document]], parse: Parse) -> list[Document]:
    """Returns what a folder builds to. `objects` reads the output, and `parse` the files that fields are traced to."""
    if not (file := kustomization_in(directory)):
        cause = "has no kustomization.yaml" if os.path.isdir(directory) else "is not a folder"
        raise UserError(f"-k {directory}: {cause}; -k takes a folder with a kustomization, and -f plain files")
    command = _command()

    def built(folder: str) -> list[Document]:
        # An absolute path cannot be taken for a flag or a URL.
        output = run([*command, os.path.abspath(folder)], f"-k {directory}: `{shlex.join(command)}` failed")
        return objects(decoded(f"<build of {directory}>", output))

    origins = Origins(file, partial(_annotations, directory, built), parse)
    return [replace(each, file=file, origin=partial(origins.place, each.object)) for each in built(directory)]


def _command() -> list[str]:
    try:
        if given := shlex.split(os.environ.get(COMMAND_VARIABLE, "")):
            return given
    except ValueError as error:
        raise UserError(f"{COMMAND_VARIABLE}: {error}") from None
    for command in _COMMANDS:
        if shutil.which(command[0]):
            return list(command)
    raise UserError(f"-k needs kustomize or kubectl, and neither is on PATH; install one, or set {COMMAND_VARIABLE}")


def _annotations(directory: str, built: Callable[[str], list[Document]]) -> tuple[str, dict[Ref, str]]:
    """Returns each object's origin annotation, and the folder that its path starts from.

    They come from a build of their own, through a kustomization elsewhere, so that neither the user's folder nor the
    objects that are planned are altered.
    """
    with tempfile.TemporaryDirectory(prefix="topologist-") as temporary:
        folder = os.path.realpath(temporary)
        resource = os.path.relpath(os.path.realpath(directory), folder)
        settings = {"resources": [f"./{resource}"], "buildMetadata": ["originAnnotations"]}
        Path(folder, "kustomization.yaml").write_text(json.dumps(settings, ensure_ascii=False), errors="replace")
        found = (each.object for each in built(folder))
        return folder, {Ref.of(obj): str(dig(obj, "metadata", "annotations", ORIGIN, default="")) for obj in found}

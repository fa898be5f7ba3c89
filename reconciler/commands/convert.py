"""`topologist convert`: documents at another API version."""

import os
import sys
from collections.abc import Iterator
from typing import Literal

from api import conversion, keys
from api.errors import InvalidObject, UserError
from api.objects import Object, Ref, format_path, version_of
from reconciler.commands.flags import Files, Kustomize, Substitute, require_input
from reconciler.commands.provider import versions
from reconciler.commands.terminal import print_warning
from reconciler.compat.goyaml import dump_all
from reconciler.sources.files import Document, read_whole

Version = Literal["v1alpha1", "v1alpha2", "v1beta2"]


def convert(*, to: Version, filename: Files = (), kustomize: Kustomize = (), substitute: Substitute = False) -> None:
    """Print documents at another API version. Other objects are printed as they are.

    Parameters
    ----------
    to
        v1alpha1 or v1alpha2 for provider documents; v1beta2 for Clusters and ClusterClasses.
    """
    require_input(filename, kustomize)
    documents = read_whole(filename, kustomize=kustomize, substitute=os.environ if substitute else None)
    converted = [_converted(document, to) for document in documents]
    for note in _notes(documents, to):
        print_warning(note)
    sys.stdout.buffer.write(dump_all(converted).encode())


def _is_subject(obj: Object, to: Version) -> bool:
    if to == "v1beta2":
        return Ref.of(obj).group == keys.GROUP and obj["kind"] in ("Cluster", "ClusterClass")
    return versions.is_provider(obj)


def _converted(document: Document, to: Version) -> Object:
    obj = document.object
    if not _is_subject(obj, to):
        return obj
    try:
        if to != "v1beta2":
            return versions.to_v1alpha1(obj) if to == "v1alpha1" else versions.to_v1alpha2(obj)
        if obj["apiVersion"] not in (conversion.V1BETA1, keys.API_VERSION):
            raise InvalidObject(Ref.of(obj), ("apiVersion",), f"must be {conversion.V1BETA1} or {keys.API_VERSION}")
        return conversion.to_v1beta2(obj)
    except InvalidObject as error:
        hint = document.hint(error.path)
        raise UserError(f"{document.where(error.path)}: {error}" + (f"; {hint}" if hint else "")) from None


def _notes(documents: list[Document], to: Version) -> Iterator[str]:
    if not any(_is_subject(document.object, to) for document in documents):
        subjects = "Cluster or ClusterClass" if to == "v1beta2" else "provider document"
        yield f"nothing was converted: the input has no {subjects}"
    if any(document.hint() for document in documents):
        yield "${...} placeholders are kept, but not the quotes around them; --substitute fills them in first"
    if to != "v1beta2":
        return
    for document in documents:
        obj, ref = document.object, Ref.of(document.object)
        if conversion.is_convertible(obj):
            for path in conversion.lost_fields(obj):
                yield f"{document.where(path)}: {ref}: {format_path(path)}: dropped, as v1beta2 has no such field"
        elif ref.group == keys.GROUP and version_of(obj["apiVersion"]) != to:
            yield f"{document.where()}: {ref}: left as it is; only Clusters and ClusterClasses are converted"

"""Finds the objects that files define more than once."""

import os
from collections.abc import Sequence

from api import keys
from api.objects import Ref, dig, same
from reconciler.sources.files.document import Document
from reconciler.sources.files.kustomization import FILE_NAMES
from reconciler.sources.files.relevance import is_input

CRD = ("apiextensions.k8s.io", "CustomResourceDefinition")


def definitions(documents: Sequence[Document]) -> dict[Ref, list[Document]]:
    """Returns each object's differing definitions. An object that nothing reads has only its first."""
    groups = provider_groups(documents)
    found: dict[Ref, list[Document]] = {}
    # A patch of a CRD has its name but no `spec.names`, and yields to the CRD itself.
    whole = {Ref.of(each.object) for each in documents if dig(each.object, "spec", "names")}
    for document in documents:
        ref = Ref.of(document.object)
        if ref[:2] == CRD and ref in whole and not dig(document.object, "spec", "names"):
            continue
        known = found.setdefault(ref, [])
        if not known or (is_read(document, groups) and not any(same(each.object, document.object) for each in known)):
            known.append(document)
    return found


def provider_groups(documents: Sequence[Document]) -> set[str]:
    """Returns the API groups of the Clusters, classes and templates."""
    return {Ref.of(each.object).group for each in documents if is_input(each.object)}


def is_read(document: Document, groups: set[str]) -> bool:
    """Reports whether it is an input, or the CRD of a kind that Cluster API or a provider in `groups` has."""
    ref = Ref.of(document.object)
    if ref[:2] != CRD:
        return is_input(document.object)
    group = str(dig(document.object, "spec", "group") or ref.name.partition(".")[2])
    return group in groups or group.endswith(keys.GROUP)


def conflict(first: Document) -> str:
    """Describes the fault of a later definition, and its remedy."""
    if os.path.basename(first.file) in FILE_NAMES:
        return f"is also built by {first.file}, and differs; give each its own namespace, or give only one with -k"
    return f"is also at {first.where()}, and differs; rename one, or give only one of their folders with -f"

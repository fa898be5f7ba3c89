"""Reads the files that -f and -k name."""

import os
from collections.abc import Iterable, Sequence

from api.objects import Ref
from reconciler.commands.flags import no_effect
from reconciler.sources import files
from reconciler.sources.files import Document


def read_files(
    paths: Sequence[str], folders: Sequence[str], namespace: str | None, *, substitute: bool
) -> list[Document]:
    documents = files.read(paths, kustomize=folders, namespace=namespace, substitute=os.environ if substitute else None)
    check_namespace(namespace, documents)
    return documents


def check_namespace(namespace: str | None, documents: Iterable[Document]) -> None:
    """Warns of an -n that was probably meant to select objects."""
    if namespace not in (None, "default") and all(Ref.of(each.object).namespace != namespace for each in documents):
        no_effect("-n", "every object names its own namespace, and -n does not select among them")

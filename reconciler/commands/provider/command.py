"""`topologist provider`: a provider's components, customised by a Cluster API Operator document."""

import os
import sys
from collections.abc import Iterator, Sequence
from typing import Annotated

from cyclopts import App, Parameter

from api.base import parse
from api.errors import InvalidObject, UserError
from api.objects import FieldPath, Ref, format_path
from reconciler.commands.provider import versions
from reconciler.commands.provider.components import Note, customise
from reconciler.commands.provider.document import Provider
from reconciler.commands.terminal import printable
from reconciler.compat.goyaml import dump_all
from reconciler.sources.files import Document, read, read_whole

app = App(name="provider", help="Customise a provider's released components.")


@app.command
def render(
    *,
    file: Annotated[str | None, Parameter(name=["--filename", "-f"], allow_leading_hyphen=True)] = None,
    kustomize: Annotated[str | None, Parameter(name=["--kustomize", "-k"])] = None,
    components: Annotated[str, Parameter(allow_leading_hyphen=True)],
) -> None:
    """Print a provider's components with a document's customisations, CRDs first.

    Parameters
    ----------
    file
        The file with the provider document (operator.cluster.x-k8s.io), or - for standard input.
    kustomize
        A folder that builds to the provider document, in place of -f.
    components
        The provider's released components, or -. Placeholders in them are filled from the environment.
    """
    if file == components == "-":
        raise UserError("only one of -f and --components can be standard input")
    if not (given := file or kustomize) or (file and kustomize):
        raise UserError("give the provider document with one of -f and -k")
    document, others = _the_provider(given, read([given]) if file else read([], kustomize=[given]))
    parts = read_whole([components], substitute=os.environ)
    provider = _parsed(document)
    try:
        rendered = customise(provider, [part.object for part in parts])
    except InvalidObject as error:
        culprit = next(found for found in (document, *parts) if Ref.of(found.object) == error.ref)
        raise UserError(_remark(culprit, error.path, error.cause)) from None
    remarks = [_remark(other, (), "ignored: not a provider document") for other in others]
    remarks += [_remark(document, path, note) for path, note in (*rendered.notes, *_placeholder_notes(document))]
    for remark in remarks:
        print(f"warning: {printable(remark)}", file=sys.stderr)
    sys.stdout.buffer.write(dump_all(rendered.objects).encode())


def _the_provider(file: str, documents: Sequence[Document]) -> tuple[Document, Sequence[Document]]:
    """Returns the file's one provider document, and the other objects in that file."""
    providers = [document for document in documents if versions.is_provider(document.object)]
    if not providers:
        raise UserError(f"{file}: holds no provider document (a kind of {versions.GROUP})")
    if len(providers) > 1:
        found = ", ".join(f"{Ref.of(document.object)} ({document.where()})" for document in providers)
        raise UserError(f"{file}: components belong to one provider, but this has {len(providers)}: {found}")
    return providers[0], [document for document in documents if document is not providers[0]]


def _parsed(document: Document) -> Provider:
    try:
        return parse(Provider, versions.to_v1alpha2(document.object))
    except InvalidObject as error:
        raise UserError(_remark(document, error.path, error.cause)) from None


def _placeholder_notes(document: Document) -> Iterator[Note]:
    for field in "manager", "deployment", "additionalDeployments":
        if document.hint(("spec", field)):
            yield ("spec", field), "a ${...} placeholder is passed as written; only those in the components are filled"


def _remark(document: Document, path: FieldPath, text: str) -> str:
    written = versions.source_path(document.object, path)
    return ": ".join(filter(None, [document.where(written), str(Ref.of(document.object)), format_path(written), text]))

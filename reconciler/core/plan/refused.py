"""Explains a write or a dry run that the API server refused: which fields differ, and where each comes from."""

from collections.abc import Sequence

from api import keys
from api.errors import UserError
from api.objects import Object, Ref
from api.text import first_few
from reconciler.core.desired.draft import Draft, Source
from reconciler.core.plan import provenance
from reconciler.core.plan.changes import ABSENT, API_VERSION, Change
from reconciler.core.plan.steps import Update
from reconciler.core.roles import Role

_FIELDS_SHOWN = 5


class Refused(UserError):
    """The API server refused a write or a dry run. `scaling` may go on all the same."""

    def __init__(self, message: str, scaling: Sequence[Update] = ()) -> None:
        super().__init__(message)
        self.scaling = scaling


def with_fields(message: str, draft: Draft | None, changes: Sequence[Change]) -> str:
    """Adds to a refusal the fields that the request changes, with their sources and without their values."""
    altered = [change for change in changes if change.alters_value and change.path != API_VERSION]
    if not draft or not altered:
        return message
    fields = list(dict.fromkeys(_field(draft, each) for each in sorted(altered, key=lambda each: not each.in_spec)))
    return (
        f"{message.rstrip('.')}. The request changes {first_few(fields, _FIELDS_SHOWN)}; "
        "correct or undo that at its source. Until then only scaling goes on"
    )


def ignores_dry_run(role: Role, template: Object, refusal: str) -> str:
    """Says why a template's dry run is refused as an update, although the same spec is accepted as a new template."""
    return (
        f"cannot tell whether {role} must rotate: a new {template['kind']} with this spec would be accepted, but a "
        f"dry run on the present one is not, so its webhook or validation rule ignores the annotation {keys.DRY_RUN}. "
        f"The provider must skip its immutability check for a dry run with that annotation: {refusal}"
    )


def refuses_present(role: Role, template: Object, refusal: str) -> str:
    """Says that the stored template is refused, although its successor would be accepted."""
    return (
        f"cannot tell whether {role} must rotate: the new spec is accepted, but that of the present {Ref.of(template)} "
        f"no longer is. Have the webhook accept it in a dry run with the annotation {keys.DRY_RUN}: {refusal}"
    )


def _field(draft: Draft, change: Change) -> str:
    if change.after is ABSENT:
        return f"{change.field} (which the class and the topology no longer set)"
    links = provenance.in_force(provenance.chain(draft, change.path))
    sources = dict.fromkeys(_source(link.write.source) for link in links)
    return f"{change.field} (from {' and '.join(sources)})" if sources else change.field


def _source(source: Source) -> str:
    variables = [name for name in provenance.variables_read(source) if name != "*"]
    reads = f", which reads variable{'s' if variables[1:] else ''} {', '.join(variables)}" if variables else ""
    return provenance.name_source(source) + reads

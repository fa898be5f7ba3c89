"""Checks objects of topologist's own kinds as the API server would, against the CRDs that are generated for them."""

import functools
from collections.abc import Iterator
from difflib import get_close_matches

from api.base import parse
from api.errors import InvalidObject
from api.history import history_crds
from api.objects import Object, Ref
from api.replacement import replacement_crds
from api.rollout import GROUP, RolloutPolicy, rollout_crds
from reconciler.compat.schema import Schema
from reconciler.core.validation.fields import violations
from reconciler.core.validation.finding import Finding, from_violations

# Each returns CRDs of our group. A kind that is in one of them is checked.
_CRD_SOURCES = (rollout_crds, replacement_crds, history_crds)


def is_own(ref: Ref) -> bool:
    return ref.group == GROUP


def check_own_kind(obj: Object) -> Iterator[Finding]:
    """Finds what the CRD would refuse in an object of our group, and the fields that it would drop."""
    kinds = _schemas()
    if (versions := kinds.get(obj["kind"])) is None:
        [meant] = get_close_matches(obj["kind"], kinds, n=1, cutoff=0)
        yield Finding("schema", ("kind",), f"is not a kind of {GROUP}; did you mean {meant}?")
    elif (schema := versions.get(obj["apiVersion"])) is None:
        yield Finding("schema", ("apiVersion",), f"must be {' or '.join(versions)}")
    else:
        faults = violations(schema, obj)
        for fault in faults:
            yield from from_violations("unknown-field" if fault.unknown_field else "schema", [fault])
        try:
            if not faults and obj["kind"] == RolloutPolicy.__name__:
                parse(RolloutPolicy, obj)
        except InvalidObject as error:  # The controller checks a schedule more closely than a CRD can.
            yield Finding("schedule", error.path, error.cause)


@functools.cache
def _schemas() -> dict[str, dict[str, Schema]]:
    return {
        crd["spec"]["names"]["kind"]: {
            f"{GROUP}/{version['name']}": Schema(version["schema"]["openAPIV3Schema"], crd=True)
            for version in crd["spec"]["versions"]
        }
        for source in _CRD_SOURCES
        for crd in source()
    }

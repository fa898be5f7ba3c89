"""AdmissionReview: what the API server asks, and how it wants its answer."""

import base64
from collections.abc import Sequence
from dataclasses import dataclass

from pydantic_core import from_json, to_json

from api import keys
from api.errors import UserError
from api.objects import FieldPath, Json, Object, dig, format_path, group_of, present, put
from reconciler.core.validation.finding import Finding

_TYPE = {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview"}
_OBJECTS = {"CREATE": ("object",), "UPDATE": ("object", "oldObject"), "DELETE": ("oldObject",)}
# The lists whose items people know by name.
_NAMED_LISTS = ("variables", "overrides", "machineDeployments", "machinePools")
_CAUSES_SHOWN = 100
# A controller copies a refusal into its log and into conditions, and `plan` prints it.
_CONTROLLERS = ("topologist", keys.FIELD_MANAGER)


@dataclass(frozen=True)
class Review:
    uid: str
    subject: Object  # The object as it would be stored, or the one to delete.
    old: Object | None  # For an update.
    deletes: bool = False
    may_see_values: bool = True


@dataclass(frozen=True)
class Response:
    findings: Sequence[Finding] = ()  # Any refuses the request.
    warnings: Sequence[str] = ()
    topology: Object | None = None  # To store in place of the Cluster's.


def read_review(body: bytes, kind: str | None) -> Review:
    """Parses an AdmissionReview. Raises UserError for anything but a review of that kind; None takes any kind."""
    try:
        review = from_json(body, allow_inf_nan=False)
    except ValueError:
        raise UserError("the body is not JSON, or is nested too deeply") from None
    request = dig(review, "request")
    if any(dig(review, key) != value for key, value in _TYPE.items()) or not isinstance(dig(request, "uid"), str):
        raise UserError("the body is not an AdmissionReview of admission.k8s.io/v1 with a request.uid")
    if (operation := str(request.get("operation"))) not in _OBJECTS:
        raise UserError(f"request.operation must be one of {', '.join(_OBJECTS)}")
    subject, *old = (_object(request, field, kind) for field in _OBJECTS[operation])
    return Review(
        request["uid"],
        subject,
        old[0] if old else None,
        deletes=operation == "DELETE",
        may_see_values=dig(request, "options", "fieldManager") not in _CONTROLLERS,
    )


def answer(review: Review, verdict: Response) -> Object:
    # The API server drops a warning that holds a control character.
    warnings = ["".join(each if each.isprintable() else " " for each in text) for text in verdict.warnings]
    response = present(allowed=not verdict.findings, warnings=warnings)
    if verdict.findings:
        response["status"] = _refusal(review, verdict.findings)
    elif verdict.topology:
        patch = [{"op": "replace", "path": "/spec/topology", "value": verdict.topology}]
        response |= {"patchType": "JSONPatch", "patch": base64.b64encode(to_json(patch)).decode()}
    return _envelope(review, response)


def failure(review: Review, cause: str) -> Object:
    """Answers that the request could not be validated. Unlike a refusal, clients retry this."""
    return _envelope(review, {"allowed": False, "status": {"code": 500, "reason": "InternalError", "message": cause}})


def _object(request: Object, field: str, kind: str | None) -> Object:
    obj: Object = dig(request, field)
    if kind is None:
        if not all(isinstance(dig(obj, key), str) for key in ("apiVersion", "kind")):
            raise UserError(f"request.{field} is not a Kubernetes object")
    elif (dig(obj, "apiVersion"), dig(obj, "kind")) != (keys.API_VERSION, kind):
        raise UserError(f"request.{field} is not a {kind} of {keys.API_VERSION}")
    # With generateName there is no name yet, and older servers leave the namespace to the request.
    for key in "name", "namespace":
        obj = put(obj, ("metadata", key), str(dig(obj, "metadata", key) or request.get(key) or ""))
    return obj


def _envelope(review: Review, response: Object) -> Object:
    return {**_TYPE, "response": {"uid": review.uid, **response}}


def _refusal(review: Review, findings: Sequence[Finding]) -> Object:
    kind, name = review.subject["kind"], review.subject["metadata"]["name"]
    group = group_of(review.subject["apiVersion"])
    details, subject = {"group": group, "kind": kind, "name": name}, f'{kind}.{group} "{name}"'
    if review.deletes:
        return {"code": 403, "reason": "Forbidden", "message": f"{subject} {findings[0].message}", "details": details}
    causes = [
        {
            "reason": each.kind,
            "field": _field(review.subject, each.path),
            "message": each.detail if each.detail and review.may_see_values else each.message,
        }
        for each in findings[:_CAUSES_SHOWN]
    ]
    message = f"{subject} is invalid: " + "; ".join(f"{cause['field']}: {cause['message']}" for cause in causes)
    return {"code": 422, "reason": "Invalid", "message": message, "details": {**details, "causes": causes}}


def _field(node: Json, path: FieldPath) -> str:
    """Writes `variables[image]` for `variables[3]`, since the stored order may differ from the user's file."""
    for position, step in enumerate(path):
        if step in ("value", "schema"):  # What lies below is the user's own, whatever its keys are called.
            break
        if not (isinstance(step, int) and isinstance(node, list)):
            node = dig(node, str(step))
            continue
        node = node[step]
        if path[position - 1] in _NAMED_LISTS and (name := dig(node, "name") or dig(node, "class")):
            rest = _field(node, path[position + 1 :])
            return f"{format_path(path[:position])}[{name}]{'.' if rest else ''}{rest}"
    return format_path(path)

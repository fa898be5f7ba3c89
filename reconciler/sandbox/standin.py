"""The least that a topology needs from a provider, for tests and benchmarks that want no Machines."""

from api.objects import dig, name_of
from reconciler.sandbox.client import Api, ApiError
from reconciler.sandbox.provider import CONTROL_PLANE_KINDS


def report_control_planes(api: Api) -> None:
    """Reports each example control plane as running the version that it was asked for."""
    for kind in CONTROL_PLANE_KINDS:
        try:
            for plane in api.list(kind, namespace=""):
                version = dig(plane, "spec", "version")
                if version != dig(plane, "status", "version"):
                    api.status(kind, name_of(plane), {"version": version}, plane["metadata"]["namespace"])
        except ApiError:
            # The user may delete or guard anything here. That must not end the sandbox; the next round tries again.
            continue

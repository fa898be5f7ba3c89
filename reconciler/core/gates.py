"""Feature gates."""

from collections.abc import Callable
from dataclasses import dataclass

from api.errors import UserError

_FIELDS = {
    "IdentityAnnotation": "identity_annotation",
    "InPlaceUpdates": "in_place_updates",
    "MachineTaintPropagation": "machine_taint_propagation",
    "RuntimeSDK": "runtime_sdk",
    "SweepStrays": "sweep_strays",
    "TemplateMetadata": "template_metadata",
}
# Upstream's gates for what is always on here, so that its command line can be carried over.
_ALWAYS_ON = ("ClusterTopology", "MachinePool", "PriorityQueue", "ReconcilerRateLimiting")
# Upstream's gates that make no difference to a topology.
_IGNORED = (
    "KubeadmBootstrapFormatIgnition",
    "MachineSetPreflightChecks",
    "MachineWaitForVolumeDetachConsiderVolumeAttachments",
)
_BOOLEANS = {"true": True, "t": True, "1": True, "false": False, "f": False, "0": False}


@dataclass(frozen=True)
class Gates:
    identity_annotation: bool = False
    in_place_updates: bool = False  # Cluster API's own. With it, an extension may update a Machine that is out of date.
    machine_taint_propagation: bool = False
    runtime_sdk: bool = False
    sweep_strays: bool = False
    template_metadata: bool = False
    upstream: bool = False  # No flag sets this. It simulates Cluster API's own controller, which knows no brake.

    @classmethod
    def of(cls, is_on: Callable[[str], bool], *, upstream: bool) -> "Gates":
        """Returns the gates of a manager that runs."""
        return cls(**{field: is_on(name) for name, field in _FIELDS.items()}, upstream=upstream)

    @classmethod
    def parse(cls, text: str) -> "Gates":
        """Parses `Name=true,Other=false`."""
        values = {}
        for item in filter(str.strip, text.split(",")):
            name, _, value = map(str.strip, item.partition("="))
            enabled = _BOOLEANS.get(value.lower())
            if name not in (*_FIELDS, *_ALWAYS_ON, *_IGNORED):
                raise UserError(f"--feature-gates: unknown gate {name!r}; choose from {', '.join(_FIELDS)}")
            if enabled is None:
                raise UserError(f"--feature-gates: {name} must be set to true or false")
            if name in _FIELDS:
                values[_FIELDS[name]] = enabled
            elif not enabled and name in _ALWAYS_ON:
                raise UserError(f"--feature-gates: {name} cannot be turned off")
        return cls(**values)

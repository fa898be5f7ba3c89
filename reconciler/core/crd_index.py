"""What CRDs say about their kinds: plurals, served versions and Cluster API contracts."""

import re
from collections.abc import Iterable, Sequence

from api import keys
from api.errors import UserError
from api.objects import Object, dig, group_of, labels_of, name_of, version_of
from api.replacement import ReplacementRuleSpec

CONTRACTS = ("v1beta2", "v1beta1")  # Newest first.
_KUBERNETES_VERSION = re.compile(r"v(\d+)(?:(alpha|beta)(\d+))?")


class UnknownKind(UserError):
    """No CRD serves this kind, or not at this version."""


def precedence(version: str) -> tuple[int, int, int]:
    """Returns a sort key in Kubernetes' order: generally available above beta above alpha, then by number."""
    if not (match := _KUBERNETES_VERSION.fullmatch(version)):
        return -1, 0, 0
    return ("alpha", "beta", None).index(match[2]), int(match[1]), int(match[3] or 0)


class CrdIndex:
    def __init__(self, crds: Iterable[Object] = (), rules: Sequence[ReplacementRuleSpec] | None = ()) -> None:
        self.rules = rules  # What operators declare of these kinds. None if that cannot be read.
        self._crds = {(crd["spec"]["group"], crd["spec"]["names"]["kind"]): crd for crd in crds}

    def find(self, group: str, kind: str) -> Object | None:
        return self._crds.get((group, kind))

    def serves(self, group: str, kind: str) -> bool:
        """Returns whether the CRD is installed. One that is not established yet can have no objects."""
        return any(version["served"] for version in dig(self.find(group, kind), "spec", "versions") or ())

    def kinds(self) -> list[tuple[str, str]]:
        return sorted(self._crds)

    def plural(self, api_version: str, kind: str) -> str:
        crd = self._crd(group_of(api_version), kind)
        served = [version["name"] for version in crd["spec"]["versions"] if version.get("served")]
        if version_of(api_version) not in served:
            raise UnknownKind(f"CRD {name_of(crd)} does not serve {api_version}; it serves {', '.join(served)}")
        plural: str = crd["spec"]["names"]["plural"]
        return plural

    def spec_defaults(self, api_version: str, kind: str) -> Object | None:
        """Returns the part of the spec's schema that gives defaults, where a cached CRD has one."""
        versions = dig(self.find(group_of(api_version), kind), "spec", "versions") or ()
        return next((each.get("specDefaults") for each in versions if each["name"] == version_of(api_version)), None)

    def latest(self, group: str, kind: str) -> str:
        """Returns the highest apiVersion of the newest contract."""
        crd = self._crd(group, kind)
        for contract in CONTRACTS:
            if versions := labels_of(crd).get(f"{keys.GROUP}/{contract}"):
                return f"{group}/{max(versions.split('_'), key=precedence)}"
        raise UserError(f"CRD {name_of(crd)} has no label {keys.GROUP}/v1beta2 or {keys.GROUP}/v1beta1")

    def check_contract(self, group: str, kind: str) -> None:
        """Raises UserError if the kind's CRD is known, and follows no contract of Cluster API."""
        if self.find(group, kind):
            self.latest(group, kind)

    def contract(self, api_version: str, kind: str) -> str:
        """Returns the newest contract that this version follows."""
        crd = self._crd(group_of(api_version), kind)
        prefix = f"{keys.GROUP}/"
        found = [
            key.removeprefix(prefix)
            for key, versions in labels_of(crd).items()
            if key.startswith(prefix) and version_of(api_version) in versions.split("_")
        ]
        if not found:
            raise UserError(f"CRD {name_of(crd)} has no {prefix}<contract> label that lists {version_of(api_version)}")
        return max(found, key=precedence)

    def _crd(self, group: str, kind: str) -> Object:
        if crd := self.find(group, kind):
            return crd
        raise UnknownKind(f"no CRD defines {kind}.{group}; is its provider installed?")

"""Spells a kubeadm template's spec at v1beta1 or v1beta2, leaving out what that version has no field for."""

from api.objects import Json, Object
from hack.edits.settings import changed, read

_ONLY_V1BETA1 = ("clusterConfiguration clusterName", "clusterConfiguration networking", "useExperimentalRetryJoin")
_ONLY_V1BETA2 = ("initConfiguration timeouts", "joinConfiguration timeouts")
_KUBEADM_DURATIONS = {
    "initConfiguration timeouts controlPlaneComponentHealthCheckSeconds": (
        "clusterConfiguration apiServer timeoutForControlPlane"
    ),
    "joinConfiguration timeouts tlsBootstrapSeconds": "joinConfiguration discovery timeout",
}
_CONTROL_PLANE_MOVES = {
    "rollout before": "rolloutBefore",
    "rollout after": "rolloutAfter",
    "rollout strategy": "rolloutStrategy",
    "remediation": "remediationStrategy",
    "machineNaming": "machineNamingStrategy",
    "machineTemplate spec deletion nodeDrainTimeoutSeconds": "machineTemplate nodeDrainTimeout",
}


def kubeadm_config(spec: Object, version: str) -> Object:
    """Returns a KubeadmConfig's spec at `version`."""
    if version == "v1beta2":
        return changed(spec, dict.fromkeys(_ONLY_V1BETA1))
    result: Object = _arguments_as_maps(changed(_moved(spec, _KUBEADM_DURATIONS), dict.fromkeys(_ONLY_V1BETA2)))
    return result


def control_plane(spec: Object, version: str) -> Object:
    """Returns a KubeadmControlPlane's spec at `version`."""
    spec = spec | {"kubeadmConfigSpec": kubeadm_config(spec["kubeadmConfigSpec"], version)}
    return spec if version == "v1beta2" else _moved(spec, _CONTROL_PLANE_MOVES)


def _moved(spec: Object, moves: dict[str, str]) -> Object:
    for source, target in moves.items():
        if (value := read(spec, source)) is not None:
            spec = changed(spec, {source: None, target: f"{value}s" if source.endswith("Seconds") else value})
    return spec


def _arguments_as_maps(value: Json, key: str = "") -> Json:
    if key in ("extraArgs", "kubeletExtraArgs"):
        return {argument["name"]: argument["value"] for argument in value}
    if isinstance(value, dict):
        return {name: _arguments_as_maps(child, name) for name, child in value.items()}
    return value

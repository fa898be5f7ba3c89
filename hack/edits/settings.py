"""Holds all that an edit can change about one Cluster and its class, as one document of nested maps.

Lists that Cluster API keys by name (workers, variables, patches) are maps here, so that every field has a fixed path.
"""

from collections.abc import Mapping
from functools import reduce
from typing import TypeAlias

from api.objects import Json, Object, dig, drop, put

Changes: TypeAlias = Mapping[str, Json]  # A new value for each path. None removes the field.

KUBEADM = "controlPlane spec kubeadmConfigSpec"
WORKERS = "cluster spec topology workers machineDeployments"
WORKER_CLASSES = "class spec workers machineDeployments"


def read(settings: Object, path: str) -> Json:
    """Returns the value at a path of keys separated by spaces, or None."""
    return dig(settings, *path.split())


def changed(settings: Object, changes: Changes) -> Object:
    """Returns a copy with the changes made."""

    def change(result: Object, path: str) -> Object:
        keys, value = tuple(path.split()), changes[path]
        return drop(result, keys) if value is None else put(result, keys, value)

    return reduce(change, changes, settings)


def arguments(**values: str) -> list[Object]:
    """Returns command-line arguments as v1beta2 spells them, in the order given."""
    return [{"name": name.replace("_", "-"), "value": value} for name, value in values.items()]


def node_check(seconds: int) -> list[Object]:
    """Returns a health check's conditions that no working Node meets."""
    return [{"type": "Ready", "status": "Unknown", "timeoutSeconds": seconds}]


def has_ha_control_plane(lane: int) -> bool:
    return lane % 4 == 3


def initial(lane: int) -> Object:
    """Returns what a lane starts from. Lanes take turns: plain, OnDelete, v1beta1, and three control plane Machines."""
    spelling = "v1beta1" if lane % 4 == 2 else "v1beta2"
    node = {"nodeRegistration": {"kubeletExtraArgs": arguments(node_labels="site=lab", max_pods="60")}}
    vm = {"provisioning": {"startupDuration": "10ms"}}
    machine = {"version": "v1beta2", "spec": {"backend": {"inMemory": {"vm": vm}}}}
    health = {"checks": {"unhealthyNodeConditions": node_check(900)}}
    skip_coredns = {"controlplane.cluster.x-k8s.io/skip-coredns": ""}  # The in-memory CoreDNS cannot be updated.
    settings = {
        "infrastructure": {"version": "v1beta2", "spec": {"backend": {"inMemory": {}}}},
        "controlPlane": {
            "version": spelling,
            "spec": {
                "kubeadmConfigSpec": {
                    "clusterConfiguration": {"apiServer": {"certSANs": ["api.lab.example"]}},
                    "initConfiguration": node,
                    "joinConfiguration": node,
                }
            },
        },
        "controlPlaneMachine": machine,
        "workerMachine": machine,
        "bootstrap": {"version": spelling, "spec": {"joinConfiguration": node}, "keepsName": lane % 3 == 1},
        "class": {
            "name": "lab",
            "spec": {
                "controlPlane": {"healthCheck": health, "metadata": {"annotations": skip_coredns}},
                "workers": {
                    "machineDeployments": {
                        "general": {"healthCheck": health, "metadata": {"labels": {"pool": "general"}}},
                        "batch": {"metadata": {"labels": {"pool": "batch"}}},
                    }
                },
                "variables": {
                    "banner": {"type": "string", "default": "lab", "maxLength": 12},
                    "region": {"type": "string", "default": "north"},
                    "owner": {"type": "string"},
                    "hardened": {"type": "boolean", "default": False},
                },
                "patches": {
                    "banner": _command("bootstrap", "postKubeadmCommands", "echo {{ .banner }}"),
                    "region": _command("controlPlane", "postKubeadmCommands", "echo {{ .region }}"),
                    "harden": _command("bootstrap", "bootCommands", "harden") | {"enabledIf": "{{ .hardened }}"},
                },
            },
        },
        "cluster": {
            "spec": {
                "topology": {
                    "version": f"v1.{33 + lane % 3}.1",
                    "controlPlane": {"replicas": 3 if has_ha_control_plane(lane) else 1},
                    "workers": {"machineDeployments": {"a": {"class": "general", "replicas": 1}}},
                }
            }
        },
    }
    if lane % 4 == 1:
        return changed(
            settings, {f"{WORKER_CLASSES} general rollout strategy type": "OnDelete", f"{WORKERS} a replicas": 2}
        )
    return settings


def _command(template: str, field: str, command: str) -> Object:
    return {"template": template, "field": field, "command": command}

"""Well-known groups, labels, annotations and finalizers."""

GROUP = "cluster.x-k8s.io"
API_VERSION = f"{GROUP}/v1beta2"

# Cluster API's own topology controller applies under this name. Sharing it lets either remove what the other set.
FIELD_MANAGER = "capi-topology"

# Labels
CLUSTER_NAME = "cluster.x-k8s.io/cluster-name"
OWNED = "topology.cluster.x-k8s.io/owned"
DEPLOYMENT_NAME = "topology.cluster.x-k8s.io/deployment-name"
POOL_NAME = "topology.cluster.x-k8s.io/pool-name"
CONTROL_PLANE = "cluster.x-k8s.io/control-plane"
MACHINE_SET_DEPLOYMENT = "cluster.x-k8s.io/deployment-name"
MACHINE_SET = "cluster.x-k8s.io/set-name"
WATCH_FILTER = "cluster.x-k8s.io/watch-filter"
CONTROLLER = "topologist.dev/controller"  # Also the name of a variable: see core/handover.py.

# Annotations
CLONED_FROM_NAME = "cluster.x-k8s.io/cloned-from-name"
CLONED_FROM_GROUP_KIND = "cluster.x-k8s.io/cloned-from-groupkind"
PAUSED = "cluster.x-k8s.io/paused"
CONVERSION_DATA = "cluster.x-k8s.io/conversion-data"
LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"
DRY_RUN = "topology.cluster.x-k8s.io/dry-run"
DEFER_UPGRADE = "topology.cluster.x-k8s.io/defer-upgrade"
HOLD_UPGRADE_SEQUENCE = "topology.cluster.x-k8s.io/hold-upgrade-sequence"
UPGRADE_CONCURRENCY = "topology.cluster.x-k8s.io/upgrade-concurrency"
SKIP_VERSION_CHECK = "unsafe.topology.cluster.x-k8s.io/disable-update-version-check"
UPGRADE_STEP = "topology.internal.cluster.x-k8s.io/upgrade-step"
PENDING_HOOKS = "runtime.cluster.x-k8s.io/pending-hooks"
OK_TO_DELETE = "runtime.cluster.x-k8s.io/ok-to-delete"
BEFORE_UPGRADE_PREFIX = "before-upgrade.hook.cluster.cluster.x-k8s.io"
REMEDIATE = "cluster.x-k8s.io/remediate-machine"
SKIP_REMEDIATION = "cluster.x-k8s.io/skip-remediation"
CERTIFICATES_EXPIRY = "machine.cluster.x-k8s.io/certificates-expiry"
REPLICAS_MANAGED_BY = "cluster.x-k8s.io/replicas-managed-by"
AUTOSCALER_MIN = "cluster.x-k8s.io/cluster-api-autoscaler-node-group-min-size"
AUTOSCALER_MAX = "cluster.x-k8s.io/cluster-api-autoscaler-node-group-max-size"

# Annotations of topologist's own
OWN_PREFIX = "topologist.dev/"
IDENTITY = "topologist.dev/identity"
BRAKE = "topologist.dev/brake"
SAFE_TO_SHOW = "topologist.dev/safe-to-show"  # In the x-metadata of a variable's schema.
COPIED_FROM = "topologist.dev/copied-from"

# The finalizer that keeps each kind until its templates are cleaned up
FINALIZERS = {
    "MachineDeployment": "machinedeployment.topology.cluster.x-k8s.io",
    "MachineSet": "machineset.topology.cluster.x-k8s.io",
}

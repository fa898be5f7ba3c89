"""The rules for providers' kinds: those built in, and those that operators declare in a ReplacementRule."""

from collections.abc import Iterator, Sequence

from api.replacement import ReplacementRuleSpec, Verdict

_CONTROL_PLANE, _INFRASTRUCTURE = "controlplane.cluster.x-k8s.io", "infrastructure.cluster.x-k8s.io"
VERDICTS: tuple[Verdict, ...] = ("InPlace", "MayReplacePools", "MayReplace", "Replaces")  # The gravest last.


def _rule(group: str, kind: str, default: Verdict, **paths: str) -> ReplacementRuleSpec:
    """Builds a rule from paths below `spec`, with spaces between."""
    lists = {name: [f"spec.{path}" for path in text.split()] for name, text in paths.items()}
    return ReplacementRuleSpec.model_validate({"group": group, "kind": kind, "default": default, **lists})


# What the pools of an AWS cluster inherit from it is left to the default: tags, image lookup, subnets and groups.
_AWS_NETWORK = (
    "network.cni network.vpc.tags network.additionalControlPlaneIngressRules network.additionalNodeIngressRules "
    "network.nodePortIngressRuleCidrBlocks"
)
BUILT_IN = (
    _rule(
        _CONTROL_PLANE,
        "RKE2ControlPlane",
        "MayReplace",
        replaces="agentConfig files preRKE2Commands postRKE2Commands privateRegistriesConfig gzipUserData serverConfig",
        mayReplace="agentConfig.additionalUserData agentConfig.format rolloutStrategy.type",
        inPlace="rolloutStrategy manifestsConfigMapReference registrationAddress registrationMethod",
    ),
    _rule(
        _CONTROL_PLANE,
        "KThreesControlPlane",
        "MayReplace",
        replaces="kthreesConfigSpec",
        mayReplace="kthreesConfigSpec.serverConfig.disableCloudController "
        "kthreesConfigSpec.serverConfig.cloudProviderName",
        inPlace="kthreesConfigSpec.version",
    ),
    _rule(
        _CONTROL_PLANE,
        "AWSManagedControlPlane",
        "MayReplacePools",
        inPlace="version accessConfig accessEntries addons associateOIDCProvider bastion bootstrapSelfManagedAddons "
        "encryptionConfig endpointAccess iamAuthenticatorConfig kubeProxy logging oidcIdentityProviderConfig partition "
        "roleAdditionalPolicies roleName rolePath rolePermissionsBoundary sshKeyName tokenMethod upgradePolicy vpcCni "
        + _AWS_NETWORK,
    ),
    _rule(
        _INFRASTRUCTURE,
        "AWSCluster",
        "MayReplacePools",
        inPlace="sshKeyName bastion controlPlaneLoadBalancer secondaryControlPlaneLoadBalancer s3Bucket partition "
        + _AWS_NETWORK,
    ),
    _rule(_INFRASTRUCTURE, "AWSManagedCluster", "InPlace"),
    _rule(_INFRASTRUCTURE, "AzureCluster", "InPlace", mayReplacePools="additionalTags"),
    _rule(_INFRASTRUCTURE, "AzureManagedCluster", "InPlace"),
    _rule(_INFRASTRUCTURE, "AzureManagedControlPlane", "MayReplacePools", inPlace="version"),
    _rule(_INFRASTRUCTURE, "AzureManagedMachinePool", "MayReplace", inPlace="scaling providerIDList"),
    _rule(_INFRASTRUCTURE, "AzureASOManagedCluster", "MayReplacePools", inPlace="controlPlaneEndpoint"),
    _rule(_INFRASTRUCTURE, "AzureASOManagedControlPlane", "MayReplacePools", inPlace="version"),
    _rule(_INFRASTRUCTURE, "VSphereCluster", "InPlace", mayReplace="server"),
    _rule(f"vmware.{_INFRASTRUCTURE}", "VSphereCluster", "InPlace"),
)


def verdict(
    group: str, kind: str, path: tuple[str, ...], declared: Sequence[ReplacementRuleSpec]
) -> tuple[Verdict, int] | None:
    """Returns the verdict for a field, and the length of the path that gave it: 0 for a default.

    A declared rule wins over a built-in one with a path of the same length. Of several declared ones, the gravest wins.
    """
    built_in, own = (
        [each for each in rules if (each.group, each.kind) == (group, kind)] for rules in (BUILT_IN, declared)
    )
    base = [(length, False, rank) for each in built_in for length, rank in _matches(each, path)]
    found = [
        max([*base, *((length, True, rank) for length, rank in _matches(each, path))], default=None) for each in own
    ]
    best = max(filter(None, found), key=lambda each: each[2], default=max(base, default=None))
    return (VERDICTS[best[2]], best[0]) if best else None


def _matches(rule: ReplacementRuleSpec, path: tuple[str, ...]) -> Iterator[tuple[int, int]]:
    if rule.default:
        yield 0, VERDICTS.index(rule.default)
    for rank, listed in enumerate((rule.in_place, rule.may_replace_pools, rule.may_replace, rule.replaces)):
        for steps in (tuple(each.split(".")) for each in listed):
            if path[: len(steps)] == steps:
                yield len(steps), rank

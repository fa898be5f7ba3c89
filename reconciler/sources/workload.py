"""Reads a workload cluster's Nodes, for a MachinePool whose own status does not say what they run."""

import asyncio
import base64

from api.errors import UserError
from api.objects import dig, name_of
from reconciler.core.questions import KubeletVersions
from reconciler.kube.client import Client
from reconciler.kube.config import from_untrusted
from reconciler.kube.resource import SECRETS, Resource

NODES = Resource("v1", "Node", "nodes", namespaced=False)
TIMEOUT = 10


async def kubelet_versions(client: Client, question: KubeletVersions) -> set[str]:
    cluster = question.cluster
    secret = await client.get(SECRETS, cluster.namespace, f"{cluster.name}-kubeconfig")
    connection = from_untrusted(base64.b64decode(dig(secret, "data", "value") or ""))
    versions: dict[str, object] = {}
    try:
        async with asyncio.timeout(TIMEOUT), Client(connection) as workload:
            async for page in workload.pages(NODES):
                versions |= {name_of(node): dig(node, "status", "nodeInfo", "kubeletVersion") for node in page.items}
    except TimeoutError:
        raise UserError(f"the workload cluster did not answer within {TIMEOUT} seconds") from None
    except (KeyError, TypeError):
        raise UserError("the workload cluster's answer is not a list of Nodes") from None
    if missing := [name for name in question.nodes if name not in versions]:
        raise UserError(f"Node {missing[0]} is not in the workload cluster")
    return {str(versions[name]) for name in question.nodes}

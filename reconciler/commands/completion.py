"""`topologist completion`, and the names that its script asks for."""

import asyncio
from typing import Literal

from cyclopts.completion import CompletionContext

from api.errors import UserError
from api.objects import name_of
from reconciler.commands import screen
from reconciler.commands.app import app
from reconciler.commands.selection import Selection
from reconciler.kube import config
from reconciler.kube.client import Client

_TIMEOUT_SECONDS = 3


def completion(shell: Literal["bash", "zsh", "fish", "powershell"], /) -> None:
    """Print a script that completes commands, flags, their choices and the names of Clusters.

    Parameters
    ----------
    shell
        The shell to write it for. To load it in bash: source <(topologist completion bash)
    """
    screen.write(app.generate_completion(shell=shell))


def cluster_names(context: CompletionContext) -> list[str]:
    """Lists the Clusters that the flags typed so far select. A failure offers none, and prints nothing."""

    def typed(flag: str) -> str | None:
        return given.raw if (given := context.get(flag)) else None

    async def listed() -> list[str]:
        selection = Selection(namespace=typed("--namespace"), all_namespaces=typed("--all-namespaces") is not None)
        async with Client(await config.load(typed("--kubeconfig"), typed("--context")), page_size=0) as client:
            return sorted(set(map(name_of, await selection.clusters(client, ()))))

    try:
        return asyncio.run(asyncio.wait_for(listed(), _TIMEOUT_SECONDS))
    except (UserError, TimeoutError):
        return []

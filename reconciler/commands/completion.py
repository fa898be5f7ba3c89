"""`topologist completion`."""

from typing import Literal

from reconciler.commands import screen
from reconciler.commands.app import app


def completion(shell: Literal["bash", "zsh", "fish", "powershell"], /) -> None:
    """Print a script that completes commands, flags and their choices.


    Parameters
    ----------
    shell
        The shell to write it for. To load it in bash: source <(topologist completion bash)
    """
    screen.write(app.generate_completion(shell=shell))

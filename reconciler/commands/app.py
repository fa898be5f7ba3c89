"""The `topologist` command. Each subcommand is imported only when it runs, so that the offline ones start quickly."""

import gc
import os
import sys
from importlib.metadata import version

from cyclopts import App, CycloptsError, Parameter

from api.errors import UserError
from reconciler.commands.help import FORMATTER
from reconciler.commands.terminal import print_error
from reconciler.kube.library import skip_models

ERROR = 2
_INTERRUPTED, _BROKEN_PIPE = 130, 141
# Modules and caches are many long-lived objects. At the default, the collector would keep walking them.
_COLLECT_EVERY = 50_000

_COMMANDS = {
    "run": ("run.command:run", "Reconcile the Clusters of a management cluster."),
    "render": ("render:render", "Print the objects that Clusters in files would get."),
    "plan": ("plan.command:plan", "Show what a change would do. Exits 0 for no change, 1 for changes, 2 for errors."),
    "explain": ("explain.command:explain", "Show a Cluster's objects, and where a field comes from."),
    "status": ("status.command:status", "List the Clusters that need a look, or what each one runs."),
    "drift": ("drift.command:drift", "List the fields that someone else set. Exits with 1 if there is any."),
    "history": ("history:history", "List the changes that replaced machines, with their causes and authors."),
    "lint": ("lint.command:lint", "Check classes and Clusters for mistakes."),
    "test": ("test.command:run_tests", "Run the tests of a class."),
    "rollout": ("rollout.command:app", "Follow and steer the rollout of a change to a class or its Clusters."),
    "switch": ("switch.command:app", "Hand Clusters over from Cluster API's topology controller, or back."),
    "doctor": ("doctor.command:doctor", "Say how far a switch of controllers has come, and what is wrong."),
    "adopt": ("adopt.command:adopt", "Bring Clusters that have no topology under a class, keeping every Machine."),
    "provider": ("provider.command:app", "Customise a provider's components."),
    "convert": ("convert:convert", "Convert files to another API version."),
    "sandbox": ("sandbox:sandbox", "Try topologist on a throwaway API server, with a stand-in provider."),
    "completion": ("completion:completion", "Print a script for your shell's completion."),
}

app = App(
    name="topologist",
    help="A Cluster API topology reconciler.",
    version=lambda: version("topologist"),
    help_formatter=FORMATTER,
    default_parameter=Parameter(negative=()),
)
for position, (name, (target, summary)) in enumerate(_COMMANDS.items()):
    app.command(f"reconciler.commands.{target}", name=name, help=summary, sort_key=position)


def _with_standard_input(arguments: list[str]) -> list[str]:
    """Rewrites `-f -` for the parser, which would take the `-` for a flag, or else every later flag for a file."""
    joined: list[str] = []
    for argument in arguments:
        if argument == "-" and joined and joined[-1].startswith("-") and "=" not in joined[-1]:
            joined[-1] += "=-"
        else:
            joined.append(argument)
    return joined


def main() -> None:
    """Runs the command line. A command returns its exit status, or nothing for success."""
    gc.set_threshold(_COLLECT_EVERY)
    skip_models()
    try:
        app(_with_standard_input(sys.argv[1:]), exit_on_error=False)
    except CycloptsError:
        sys.exit(ERROR)  # Not 1, by which `plan` says that there are changes.
    except UserError as error:
        print_error(error)
        sys.exit(ERROR)
    except KeyboardInterrupt:
        sys.exit(_INTERRUPTED)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Or flushing at exit would fail again.
        sys.exit(_BROKEN_PIPE)

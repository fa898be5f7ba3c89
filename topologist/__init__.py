"""Renders, plans and lints Cluster API topologies from files, as the `topologist` commands do.

    from topologist import load, render

    render(load("clusters/"))["prod"]["ControlPlane"]["spec"]["version"]

Only the names listed here are public. Nothing prints, writes a file or talks to a cluster.
"""

from topologist._errors import LoadError, RenderError, TopologistError
from topologist._functions import Inputs, lint, load, plan, render
from topologist._results import Change, ClusterPlan, FieldChange, Finding, Machines, Plan, Rendered

__all__ = [
    "Change",
    "ClusterPlan",
    "FieldChange",
    "Finding",
    "Inputs",
    "LoadError",
    "Machines",
    "Plan",
    "RenderError",
    "Rendered",
    "TopologistError",
    "lint",
    "load",
    "plan",
    "render",
]

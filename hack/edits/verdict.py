"""Compares what a plan said with what happened."""

from collections.abc import Mapping

RIGHT = ("exact", "unsure", "refused")
WRONG = ("overstated", "missed", "false refusal", "missed refusal")
UNCHECKED = ("stuck", "late")  # The Cluster never came to rest, or it changed again after it seemed to.


def verdict(counts: Mapping[str, int], plan_refuses: bool, gone: int, was_refused: bool) -> str:
    """Names the outcome of an edit. Machines that the plan counts as `replacedLater` must not have gone."""
    if plan_refuses:
        return "refused" if was_refused else "false refusal"
    if was_refused:
        return "missed refusal"
    least = counts["replaced"] + counts["deleted"]
    if gone < least:
        return "overstated"
    if gone > least + counts["mayBeReplaced"]:
        return "missed"
    return "unsure" if counts["mayBeReplaced"] else "exact"

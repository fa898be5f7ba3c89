"""Edits to plain JSON, for tables of cases.

    edited(example.cluster(), {"/spec/topology/version": "1", "/spec/topology/workers": REMOVED})

Missing maps on the way are created. In a list, a number overwrites and `-` appends.
"""

import copy

from reconciler.compat.jsonpatch import parse_pointer

REMOVED = object()


def edited(obj, changes):
    obj = copy.deepcopy(obj)
    for pointer, value in changes.items():
        *parents, last = parse_pointer(pointer)
        node = obj
        for step in parents:
            node = node[int(step)] if isinstance(node, list) else node.setdefault(step, {})
        key = int(last) if isinstance(node, list) and last != "-" else last
        if value is REMOVED:
            del node[key]
        elif key == "-":
            node.append(copy.deepcopy(value))
        else:
            node[key] = copy.deepcopy(value)
    return obj

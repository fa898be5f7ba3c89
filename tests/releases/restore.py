"""Puts recorded objects back on an API server. Only uid, resourceVersion and creationTimestamp come out different."""

import graphlib
import json
import re

from api.objects import drop, name_of, put

_UID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")


def restore(api, objects):
    by_uid = {obj["metadata"]["uid"]: obj for obj in objects}
    owners = {uid: [ref["uid"] for ref in obj["metadata"].get("ownerReferences", ())] for uid, obj in by_uid.items()}
    uids = {}
    for uid in graphlib.TopologicalSorter(owners).static_order():
        # Replacing them in the text also reaches the keys of managedFields.
        text = _UID.sub(lambda found: uids[found[0]], json.dumps(_portable(by_uid[uid])))
        uids[uid] = _restore_one(api, json.loads(text))["metadata"]["uid"]


def _restore_one(api, obj):
    # The server counts generations itself, so the spec is changed as often as it once was. Every observedGeneration
    # then means what it did, whether it was current or behind.
    *earlier, _ = range(obj["metadata"].get("generation", 1), 0, -1)
    first, *later = [*(obj if left % 2 else _with_other_spec(obj) for left in earlier), obj]
    live = api.create(first)
    for each in later:
        live = api.replace(live | {"spec": each["spec"]})
    if "status" in obj:
        live = api.request("PUT", f"{api.path_of(live)}/status", live | {"status": obj["status"]})
    live = api.replace(put(live, ("metadata", "managedFields"), obj["metadata"]["managedFields"]))
    assert _portable(live) == obj, f"{obj['kind']} {name_of(obj)} was not restored as it was recorded"
    return live


def _with_other_spec(obj):
    if obj["kind"] == "ClusterClass":
        return put(obj, ("spec", "infrastructure", "naming", "template"), "other")
    if obj["kind"].endswith("ControlPlane"):
        return put(obj, ("spec", "settings", "other"), True)
    return put(obj, ("spec", "paused"), not obj["spec"].get("paused"))


def _portable(obj):
    for key in "uid", "resourceVersion", "creationTimestamp":
        obj = drop(obj, ("metadata", key))
    return obj

"""Adding to a record, bounding it, and its CRD."""

import json

import pytest

from api.history import MOST_ENTRIES, UNFINISHED, Cause, ClusterHistorySpec, Entry, Part, history_crds
from reconciler.core.history import record

CLUSTER = {"metadata": {"name": "demo", "namespace": "team", "uid": "new"}}
EARLY, LATE = "2030-01-01T00:00:00Z", "2030-01-02T00:00:00Z"


def entry(*roles, id="a", started=EARLY, finished=None, version=None, cause="Variable"):
    parts = [Part(role=role, action="Upgrade" if version else "Replace", to_version=version) for role in roles]
    causes = [Cause(type=cause, name="n", object="o")]
    return Entry(id=id, started_at=started, finished_at=finished, revision="r", parts=parts, causes=causes)


@pytest.mark.parametrize(
    ("stored", "new", "expected"),
    [
        pytest.param(entry("a"), entry("a", started=LATE), ["a"], id="a retry adds nothing"),
        pytest.param(entry("a", finished=LATE), entry("a"), ["a"], id="nor does the same entry, once finished"),
        pytest.param(entry("a"), entry("a", "b", started=LATE), ["ab"], id="the rest of a change joins it"),
        pytest.param(entry("a"), entry(id="b"), ["a"], id="a change of which nothing was written is none"),
        pytest.param(entry("a"), entry("a", id="b"), ["a", "a"], id="another edit is another entry"),
        pytest.param(entry("a", version="v1"), entry("a", version="v2"), ["aa"], id="an upgrade has steps"),
        pytest.param(entry("a", finished=EARLY), entry("a", started=LATE), ["a", "a"], id="a second roll counts"),
        pytest.param(entry("a"), entry("b", cause="Edit"), ["a", "b"], id="a hand edit stands alone"),
    ],
)
def test_adding(stored, new, expected):
    entries = record.with_entry([stored], new)
    assert ["".join(part.role for part in each.parts) for each in entries] == expected
    assert all(len(each.causes) == 1 for each in entries)


def test_a_later_part_reopens_its_entry():
    [joined] = record.with_entry([entry("a", finished=EARLY)], entry("b", started=LATE))
    assert (joined.started_at, joined.finished_at) == (EARLY, None)


@pytest.mark.parametrize(("workers", "kept"), [(1, MOST_ENTRIES), (100, 8), (2000, 1)])
def test_the_oldest_entries_are_dropped_and_counted(workers, kept):
    roles = [f"{number:04}" for number in range(workers)]
    entries = [entry(*roles, id=str(number), finished=LATE) for number in range(30)]
    stored = record.to_store(ClusterHistorySpec(dropped=5).model_copy(update={"entries": entries}), None, CLUSTER)
    assert [each["id"] for each in stored["spec"]["entries"]] == list(map(str, range(30 - kept, 30)))
    assert stored["spec"]["dropped"] == 35 - kept
    assert UNFINISHED not in stored["metadata"]["labels"]
    assert kept == 1 or len(json.dumps(stored["spec"]["entries"], separators=(",", ":"))) <= record.MOST_BYTES


@pytest.mark.parametrize(("owner", "kept"), [("new", 1), (None, 1), ("old", 0)])
def test_a_record_outlives_a_restore_but_not_its_cluster(owner, kept):
    stored = record.to_store(ClusterHistorySpec(entries=[entry("a")]), None, CLUSTER)
    references = stored["metadata"]["ownerReferences"]
    references[:] = [references[0] | {"uid": owner}] if owner else []
    assert len(record.spec_of(stored, CLUSTER).entries) == kept


def test_every_field_of_the_crd_has_a_description():
    def undescribed(node, path):
        for name, field in node.get("items", node).get("properties", {}).items():
            yield from [] if field.get("description") else [f"{path}.{name}"]
            yield from undescribed(field, f"{path}.{name}")

    [version] = history_crds()[0]["spec"]["versions"]
    assert set(undescribed(version["schema"]["openAPIV3Schema"], "")) <= {".apiVersion", ".kind", ".metadata"}

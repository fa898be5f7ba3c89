"""Checks the generator of hack/check-plan, without a server."""

from datetime import UTC, datetime

from api.objects import same
from hack.edits.catalog import FAMILIES
from hack.edits.generator import Edit, next_edit, shares
from hack.edits.manifests import manifests
from hack.edits.settings import changed, initial

NOW = datetime(2030, 1, 1, tzinfo=UTC)


def generate(seed: int) -> list[Edit]:
    edits = []
    for lane, count in enumerate(shares(160, 8)):
        settings = initial(lane)
        for number in range(count):
            edit = next_edit(seed, lane, number, settings, NOW)
            after = changed(settings, edit.changes)
            assert not same(manifests(settings), manifests(after)), edit
            settings = settings if "refused" in edit.families else after
            edits.append(edit)
    return edits


def test_a_seed_gives_the_same_edits_of_every_family_and_each_changes_a_manifest():
    edits, others = generate(1), generate(2)

    assert len(edits) == 160
    assert edits == generate(1)
    assert edits != others
    assert {family for edit in edits + others for family in edit.families} == set(FAMILIES)
    assert any(len(edit.families) == 2 for edit in edits)

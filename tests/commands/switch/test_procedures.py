import asyncio
from types import SimpleNamespace
from unittest.mock import AsyncMock

import pytest

from api import keys
from reconciler.commands.doctor.survey import CLUSTER_WEBHOOKS, OFF, Webhook
from reconciler.commands.switch.procedures import Procedure
from reconciler.core.handover import InCharge
from reconciler.sources import fence


def stored(kind, name, **metadata):
    return {"apiVersion": fence.ADMISSION, "kind": kind, "metadata": {"name": name, "uid": name, **metadata}}


def entry(configuration, *conditions, ours):
    return Webhook("default", CLUSTER_WEBHOOKS[0], ours, True, conditions, configuration, 0)


@pytest.mark.parametrize(("conditions", "deleted"), [((), ["topologist", fence.CLUSTERS]), ((OFF,), [fence.CLUSTERS])])
def test_the_last_hand_back_keeps_our_webhooks_while_cluster_apis_are_off(conditions, deleted):
    """`to-topologist --all` leaves them off if it stops before the gate."""
    kind, client = "MutatingWebhookConfiguration", AsyncMock()
    ours = stored(kind, "topologist", annotations={f"{keys.OWN_PREFIX}registered-by": "topologist-switch"})
    entries = [entry(ours, ours=True), entry(stored(kind, "capi"), *conditions, ours=False)]
    found = SimpleNamespace(clusters=[], entries=entries, fence=[stored(fence.POLICIES.kind, fence.CLUSTERS)])
    tidy_up = Procedure(client, None, InCharge.CLUSTER_API, set(), allow_changes=False).steps(found)[-1]
    asyncio.run(tidy_up.take(found))
    assert [call.args[2] for call in client.delete.await_args_list] == deleted

import asyncio
import math
import shutil
import sys

import pytest

from api.objects import labels_of, name_of
from api.selector import parse_selector
from reconciler.kube.errors import ApiError, Forbidden, NotFound
from reconciler.kube.informer import Informer, Sign
from tests.kube.helpers import CONFIG_MAPS, config_map, growth, metric, widget, widget_kind
from tests.support.waiting import eventually_async


@pytest.fixture
def start(client, namespace, spawn):
    async def start(resource=CONFIG_MAPS, through=client, wait=True, **options):
        informer = Informer(through, resource, namespace=namespace, **options)
        informer.changes = []
        informer.subscribe(lambda old, new: informer.changes.append((old and name_of(old), new and name_of(new))))
        spawn(informer.run())
        if wait:
            await informer.wait_synced()
        return informer

    return start


def restarts(reason, resource=CONFIG_MAPS):
    return growth("watch_restarts_total", resource=str(resource), reason=reason)


async def holds(informer, *names):
    return await eventually_async(lambda: sorted(map(name_of, informer.all())) == sorted(names), timeout=30)


async def test_it_lists_in_pages_then_follows_changes(start, proxy, api, namespace):
    api.create_all(config_map(namespace, name, {"big": "x"}, labels={"team": "red"}) for name in "abc")
    informer = await start(
        page_size=2,
        trim=lambda obj: {"metadata": obj["metadata"]},
        indexes={"team": lambda obj: labels_of(obj).values()},
    )
    assert informer.changes == [(None, "a"), (None, "b"), (None, "c")]
    assert len(proxy.seen(verb="list")) == 2
    assert "data" not in informer.get(namespace, "a")
    api.merge("ConfigMap", "a", {"metadata": {"labels": {"team": "blue"}}})
    api.delete("ConfigMap", "b")
    assert await holds(informer, "a", "c")
    assert informer.changes[3:] == [("a", "a"), ("b", None)]
    assert [list(map(name_of, informer.by_index("team", team))) for team in ("red", "blue")] == [["c"], ["a"]]
    assert metric("cache_objects", resource="configmaps") == 2


async def test_a_quiet_watch_is_renewed_and_a_silent_one_is_replaced(start, proxy, api, namespace):
    closed, silent = restarts("closed"), restarts("silent")
    informer = await start(idle_timeout=2)
    await eventually_async(closed)
    assert (silent(), len(proxy.seen(verb="list"))) == (0, 1)
    await eventually_async(lambda: [seen.status for seen in proxy.seen(verb="watch")] == [200, 200])
    await asyncio.to_thread(proxy.silence)
    api.create(config_map(namespace, "a"))
    await eventually_async(lambda: metric("watch_staleness_seconds", resource="configmaps") > 1.2)
    assert await holds(informer, "a")
    assert silent() == 1


async def test_after_410_a_list_reports_only_what_was_missed(start, proxy, api, namespace):
    api.create_all(config_map(namespace, name) for name in ("same", "edited", "deleted"))
    informer, expired = await start(), restarts("expired")
    same = informer.get(namespace, "same")
    informer.changes.clear()
    proxy.hold()
    await asyncio.to_thread(proxy.expire)
    api.merge("ConfigMap", "edited", {"data": {"a": "b"}})
    api.delete("ConfigMap", "deleted")
    api.create(config_map(namespace, "new"))
    proxy.release()
    assert await holds(informer, "same", "edited", "new")
    assert sorted(informer.changes, key=str) == [("deleted", None), ("edited", "edited"), (None, "new")]
    assert informer.get(namespace, "same") is same
    assert (expired(), len(proxy.seen(verb="list"))) == (1, 2)


async def test_a_stream_cut_within_an_event_of_megabytes_resumes_without_a_list(start, proxy, api, namespace):
    informer, cut = await start(), restarts("cut")
    await asyncio.to_thread(proxy.cut)
    data = {"text": "<" * 900_000}  # The server writes each as six bytes.
    api.create(config_map(namespace, "a", data))
    assert await holds(informer, "a")
    assert informer.get(namespace, "a")["data"] == data
    assert (cut(), len(proxy.seen(verb="list")), informer.changes) == (1, 1, [(None, "a")])


@pytest.mark.parametrize(("code", "reason"), [(429, "throttled"), (503, "error"), (401, "unauthorized")])
async def test_refused_lists_and_watches_are_tried_again(start, proxy, api, namespace, code, reason):
    counted = restarts(reason)
    lists = proxy.fail(code, retry_after=0, times=math.inf, verb="list")
    watches = proxy.fail(code, retry_after=0, times=math.inf, verb="watch")
    informer = await start(wait=False)
    with pytest.raises(ApiError, match=str(code)):
        await informer.wait_synced()
    lists.clear()
    await eventually_async(lambda: watches.hits and informer.error)
    await informer.wait_synced()
    watches.clear()
    api.create(config_map(namespace, "a"))
    assert await holds(informer, "a")
    assert counted() >= 2
    assert await eventually_async(lambda: informer.error is None)


async def test_a_list_that_fails_halfway_changes_nothing(start, proxy, api, namespace):
    api.create_all(config_map(namespace, name) for name in "bc")
    proxy.hold()
    informer = await start(page_size=1)
    api.create(config_map(namespace, "a"))
    fault = proxy.fail(410, times=math.inf, when=lambda seen: "continue" in seen.query)
    with pytest.raises(ApiError, match="410"):
        await informer.relist()
    assert list(map(name_of, informer.all())) == ["b", "c"]
    fault.clear()
    await informer.relist()
    assert list(map(name_of, informer.all())) == ["a", "b", "c"]


async def test_a_forbidden_kind_syncs_once_it_is_granted(start, connect, user, api, namespace):
    account, forbidden = user([]), restarts("forbidden")
    informer = await start(through=await connect(account.kubeconfig), wait=False)
    with pytest.raises(Forbidden, match='cannot list resource "configmaps"'):
        await informer.wait_synced()
    assert not informer.synced
    rule = {"apiGroups": [""], "resources": ["configmaps"], "verbs": ["list", "watch"]}
    api.set("ClusterRole", account.account, "/rules/-", rule)
    api.create(config_map(namespace, "a"))
    assert await holds(informer, "a")
    assert forbidden() >= 1


async def test_a_crd_may_come_late_go_and_come_again(start, api, namespace):
    resource, crd = widget_kind()
    informer, missing = await start(resource, wait=False), restarts("not_found", resource)
    with pytest.raises(NotFound):
        await informer.wait_synced()
    api.install_crds([crd])
    api.create(widget(resource, namespace, "first"))
    assert await holds(informer, "first")
    api.delete("CustomResourceDefinition", name_of(crd))
    await eventually_async(lambda: isinstance(informer.error, NotFound))
    assert informer.all() == []
    await eventually_async(lambda: not api.find("CustomResourceDefinition", name_of(crd)))
    api.install_crds([crd])
    api.create(widget(resource, namespace, "second"))
    assert await holds(informer, "second")
    assert missing() >= 2


async def test_a_deeply_nested_object_does_not_block_the_others(start, api, namespace, widgets):
    nested, limit = [], sys.getrecursionlimit()
    for _ in range(400):
        nested = [nested]
    api.create(widget(widgets, namespace, "listed", {"nested": nested}))
    informer = await start(widgets)
    api.create(widget(widgets, namespace, "watched", {"nested": nested}))
    api.create(widget(widgets, namespace, "plain"))
    assert await holds(informer, "listed", "watched", "plain")
    assert sys.getrecursionlimit() == limit


async def test_it_survives_a_restart_that_takes_versions_back(bare_server, connect, spawn):
    api, unreachable = bare_server.api, restarts("unreachable")
    api.create(config_map("default", "lost"))
    for count in range(100):
        before = api.apply(config_map("default", "kept", {"count": str(count)}))
    informer = Informer(await connect(bare_server.kubeconfig), CONFIG_MAPS, namespace="default")
    spawn(informer.run())
    await informer.wait_synced()

    bare_server.close()
    await eventually_async(unreachable)
    shutil.rmtree(bare_server.folder / "etcd")
    bare_server.start()
    after = api.create(config_map("default", "kept", {"count": "restored"}))
    assert int(after["metadata"]["resourceVersion"]) < int(before["metadata"]["resourceVersion"])
    assert await holds(informer, "kept")
    assert informer.get("default", "kept")["data"] == {"count": "restored"}
    api.create(config_map("default", "new"))
    assert await holds(informer, "kept", "new")


async def test_only_an_answer_that_contradicts_the_cache_is_a_sign_of_a_restore(start, api, namespace):
    first = api.create(config_map(namespace, "a"))
    gone = api.create(config_map(namespace, "gone"))
    api.delete("ConfigMap", "gone")
    api.merge("ConfigMap", "a", {"data": {"a": "b"}})
    informer, signs = await start(), []
    informer.on_sign = signs.append
    api.create(config_map(namespace, "new"))
    for name in "a", "gone", "new":
        await informer.refresh(namespace, name)
    await informer.relist()
    assert not signs
    for restored in first, gone:
        informer.check(restored, informer.mark(namespace, name_of(restored)))
    assert signs == [Sign.OLDER_VERSION] * 2


async def test_our_own_writes_show_at_once_and_a_late_watch_undoes_none(start, client, proxy, api, namespace):
    trimmed = []
    informer = await start(trim=lambda obj: trimmed.append(name_of(obj)) or obj)
    proxy.hold()
    for name in "kept", "deleted":
        await client.create(CONFIG_MAPS, config_map(namespace, name))
        latest = informer.record(await client.merge_patch(CONFIG_MAPS, namespace, name, {"data": {"a": "b"}}))
    api.merge("ConfigMap", "deleted", {"data": {"a": "unseen"}})
    await client.delete(CONFIG_MAPS, namespace, "deleted", uid=latest["metadata"]["uid"])
    informer.forget(latest)
    informer.forget(latest)
    api.create(config_map(namespace, "last"))
    proxy.release()
    assert await holds(informer, "kept", "last")
    assert trimmed == ["kept", "deleted", "last"]
    informer.record(latest)
    assert informer.changes == [(None, "kept"), (None, "deleted"), ("deleted", None), (None, "last")]


async def test_refresh_asks_the_server_and_keeps_to_the_selector(start, proxy, api, namespace):
    api.create_all(config_map(namespace, name, labels={"shard": "a"}) for name in ("edited", "deleted", "moved"))
    informer = await start(selector="shard=a")
    proxy.hold()
    api.merge("ConfigMap", "edited", {"data": {"a": "b"}})
    api.merge("ConfigMap", "moved", {"metadata": {"labels": {"shard": "b"}}})
    api.delete("ConfigMap", "deleted")
    api.create(config_map(namespace, "foreign"))
    assert (await informer.refresh(namespace, "edited"))["data"] == {"a": "b"}
    for name in "deleted", "moved", "foreign", "never":
        assert await informer.refresh(namespace, name) is None
    assert list(map(name_of, informer.all())) == ["edited"]
    api.merge("ConfigMap", "moved", {"metadata": {"labels": {"shard": "a"}}})
    proxy.release()
    assert await holds(informer, "edited", "moved")


def test_selectors_agree_with_the_server(api, namespace):
    label_sets = [{}, {"a": "x"}, {"a": "y", "n": "3"}, {"a": "", "example.com/b": "x"}, {"n": "10", "in": "x"}]
    objects = api.create_all(config_map(namespace, f"o{i}", labels=labels) for i, labels in enumerate(label_sets))
    selectors = "|a|!a|a=x|a == x|a!=x|a=|a in (x, y)|a notin (x),n|a in ()|n>3|n<10|example.com/b=x, a|in in (x)"
    for selector in selectors.split("|"):
        ours = [obj for obj in objects if all(rule.holds(labels_of(obj)) for rule in parse_selector(selector))]
        assert list(map(name_of, ours)) == list(map(name_of, api.list("ConfigMap", selector=selector))), selector

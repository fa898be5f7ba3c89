"""Which answers are reused, and for how long."""

import random

from api.objects import Ref, put
from reconciler.core.questions import CallExtension
from reconciler.sources.extensions.memo import Memo, key_of


def _key(template, settings=None, revision=1):
    subject = Ref("cluster.x-k8s.io", "Cluster", "default", "demo")
    request = {"items": [{"object": template}]}
    return key_of(CallExtension("GeneratePatches", "a.vendor", subject, request, settings or {}), revision)


def test_only_a_resource_version_is_no_input():
    template = {"metadata": {"name": "a", "resourceVersion": "1"}, "spec": {"on": True}}
    assert _key(template) == _key(put(template, ("metadata", "resourceVersion"), "2"))
    others = _key(put(template, ("spec", "on"), 1)), _key(template, {"a": "b"}), _key(template, revision=2)
    assert len({_key(template), *others}) == 4


def test_an_answer_expires():
    now = 0
    memo = Memo(600, clock=lambda: now)
    memo.put(b"key", {"variables": []})
    now = 599
    assert memo.get(b"key") == {"variables": []}
    now = 600
    assert memo.get(b"key") is None


def test_a_full_memo_forgets_what_was_used_least_recently():
    memo, noise = Memo(max_bytes=10_000), random.Random(1)
    for number in range(100):
        memo.put(bytes([number]), {"patch": noise.randbytes(1000).hex()})
        assert memo.get(bytes([0]))
    kept = [number for number in range(100) if memo.get(bytes([number]))]
    assert 3 <= len(kept) <= 10
    assert kept == [0, *range(101 - len(kept), 100)]

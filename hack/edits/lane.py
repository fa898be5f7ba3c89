"""Plays a series of edits on one Cluster: plans each, applies it, and reports how the two compare."""

import asyncio
import json
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

import yaml

from api.objects import Object, dig, present
from hack.edits.catalog import EXPIRY_DAYS
from hack.edits.generator import Edit, next_edit
from hack.edits.live import LiveCluster, Stuck
from hack.edits.manifests import manifests
from hack.edits.settings import changed, initial, read
from hack.edits.snapshot import Snapshot
from hack.edits.verdict import verdict
from reconciler.kube.client import Client

_AGED_DAYS = 30  # Between the values of `certificatesExpiryDays` that edits set.


@dataclass(frozen=True)
class Options:
    seed: int
    topologist: Sequence[str]
    kubeconfig: str
    output: Path
    timeout: float


@dataclass(frozen=True)
class Plan:
    status: int
    stdout: str
    stderr: str

    @property
    def counts(self) -> dict[str, int]:
        return dict(dig(json.loads(self.stdout or "{}"), "summary", "machines", default={}))

    @property
    def pending(self) -> list[str]:
        """Lists what would happen without the edit. At rest, that should only be what a hold keeps waiting."""
        clusters = json.loads(self.stdout or "{}").get("clusters", ())
        return [f"{each['role']}: {each['action']}" for cluster in clusters for each in cluster.get("pending", ())]


class Lane:
    def __init__(self, client: Client, options: Options, index: int, report: Callable[[Object], None]) -> None:
        self._client, self._options, self._index, self._report = client, options, index, report
        self._number = 0
        self._settings: Object = {}

    async def play(self, edits: int) -> None:
        """Plays the edits. If the Cluster gets stuck, it goes on with a new one."""
        while self._number < edits:
            prefix = f"check-plan-{self._index}-"
            live = await LiveCluster.in_new_namespace(self._client, prefix, self._options.timeout)
            try:
                await self._play_on(live, edits)
            finally:
                await live.remove()

    async def _play_on(self, live: LiveCluster, edits: int) -> None:
        self._settings = initial(self._index)
        resting = await self._restore(live)
        while self._number < edits:
            edit = next_edit(self._options.seed, self._index, self._number, self._settings, datetime.now(UTC))
            line = {
                "seed": self._options.seed,
                "lane": self._index,
                "edit": self._number,
                "families": edit.families,
                "changes": edit.changes,
                "previous": {path: read(self._settings, path) for path in edit.changes},
            }
            try:
                resting = await self._play_edit(live, edit, resting, line)
            except Stuck as error:
                self._save({"stuck.json": json.dumps(vars(await live.snapshot()))})
                self._report({"verdict": "stuck", **line, "cause": str(error)})
                return
            finally:
                self._number += 1

    async def _play_edit(self, live: LiveCluster, edit: Edit, resting: Snapshot, line: Object) -> Snapshot:
        start, settings = time.monotonic(), changed(self._settings, edit.changes)
        objects = manifests(settings)
        if edit.changes.get(EXPIRY_DAYS) and not read(self._settings, EXPIRY_DAYS):
            await live.age_certificates(_AGED_DAYS)
        plan, before = await self._plan(live, objects), await live.snapshot()
        if before.machine_names != resting.machine_names:
            self._report({"verdict": "late", "seed": line["seed"], "lane": self._index, "edit": self._number - 1})
            before = await live.rest()
            plan = await self._plan(live, objects)

        refusal = await live.apply(objects)
        after = await live.rest()
        refusal = refusal or after.failure
        gone = [name for uid, name in before.machine_names.items() if uid not in after.machine_names]
        outcome = verdict(plan.counts, plan.status not in (0, 1), len(gone), bool(refusal))
        facts = {"plan": plan.counts, "exit": plan.status, "gone": gone, "before": before.describe_machines()}
        facts |= present(pending=plan.pending, refusal=refusal, seconds=round(time.monotonic() - start))
        if outcome not in ("exact", "refused"):
            facts["saved"] = self._save(
                {
                    "plan.json": plan.stdout,
                    "plan.stderr": plan.stderr,
                    "before.yaml": _as_yaml(manifests(self._settings)),
                    "after.yaml": _as_yaml(objects),
                    "live.json": json.dumps({"before": vars(before), "after": vars(after)}),
                }
            )
        self._report({"verdict": outcome, **line, **facts})
        if refusal:
            return await self._restore(live)
        self._settings = settings
        return after

    async def _restore(self, live: LiveCluster) -> Snapshot:
        """Brings the Cluster to the last settings that were accepted."""
        if refusal := await live.apply(manifests(self._settings)):
            raise Stuck(refusal)
        if (snapshot := await live.rest()).failure:
            raise Stuck(snapshot.failure)
        return snapshot

    async def _plan(self, live: LiveCluster, objects: list[Object]) -> Plan:
        flags = "--kubeconfig", self._options.kubeconfig, "-n", live.namespace, "-o", "json", "-f", "-"
        pipe = asyncio.subprocess.PIPE
        process = await asyncio.create_subprocess_exec(
            *self._options.topologist, "plan", *flags, stdin=pipe, stdout=pipe, stderr=pipe
        )
        stdout, stderr = await process.communicate(_as_yaml(objects).encode())
        return Plan(await process.wait(), stdout.decode(), stderr.decode())

    def _save(self, files: dict[str, str]) -> str:
        folder = self._options.output / f"seed{self._options.seed}-lane{self._index}-edit{self._number}"
        folder.mkdir(parents=True, exist_ok=True)
        for name, text in files.items():
            (folder / name).write_text(text)
        return str(folder)


def _as_yaml(objects: list[Object]) -> str:
    # The round trip unshares equal values, which YAML would write as aliases.
    return yaml.safe_dump_all(json.loads(json.dumps(objects)), sort_keys=False)

"""Plays seeded edits on a management cluster, and compares each `topologist plan` with the Machines that then go.

The cluster needs the kubeadm providers, the dev provider's in-memory backend, and topologist in charge. Each lane is
one Cluster in a new namespace, which is removed afterwards. Prints a JSON line for each edit, and exits with 1 unless
every plan was right. To play an edit again, give the same --seed, --edits and --lanes, and --only its lane.
"""

import argparse
import asyncio
import json
import shlex
import sys
import tempfile
from collections import Counter
from pathlib import Path

from api.errors import UserError
from api.objects import Object
from hack.edits.generator import shares
from hack.edits.lane import Lane, Options
from hack.edits.verdict import RIGHT, UNCHECKED, WRONG
from reconciler.kube import config
from reconciler.kube.client import Client


async def play(options: Options, edits: dict[int, int]) -> bool:
    """Plays each lane's number of edits, all lanes at once, and reports whether all went right."""
    tally: Counter[str] = Counter()

    def report(line: Object) -> None:
        tally[line["verdict"]] += 1
        print(json.dumps(line), flush=True)

    async def play_lane(client: Client, index: int) -> bool:
        try:
            await Lane(client, options, index, report).play(edits[index])
        except Exception as error:  # The other lanes go on.
            print(f"Lane {index} stopped: {error!r}", file=sys.stderr)
            return False
        return True

    async with Client(await config.load(options.kubeconfig, None), field_manager="check-plan-helper") as client:
        finished = await asyncio.gather(*(play_lane(client, index) for index in edits))
    print(", ".join(f"{tally[name]} {name}" for name in (*RIGHT, *WRONG, *UNCHECKED)), file=sys.stderr)
    return all(finished) and set(tally) <= set(RIGHT)


def main() -> None:
    parser = argparse.ArgumentParser(prog="hack/check-plan", description=__doc__)
    parser.add_argument("--kubeconfig", required=True, help="of a management cluster that is meant for tests")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--edits", type=int, default=160, help="in all lanes together; default: 160")
    parser.add_argument("--lanes", type=int, default=8, help="default: 8")
    parser.add_argument("--only", type=int, action="append", metavar="LANE", help="play this lane alone; repeatable")
    parser.add_argument("--topologist", type=shlex.split, metavar="COMMAND", help="default: this checkout's")
    parser.add_argument("--output", type=Path, help="where to save each plan that is unsure or wrong")
    parser.add_argument("--timeout", type=float, default=420, help="seconds for a Cluster to come to rest")
    args = parser.parse_args()
    if args.lanes < 1 or args.edits < 1 or not set(args.only or ()) <= set(range(args.lanes)):
        parser.error("--lanes and --edits must be positive, and --only must be one of the lanes, counted from 0")
    topologist = args.topologist or [str(Path(sys.executable).with_name("topologist"))]
    output = args.output or Path(tempfile.mkdtemp(prefix="check-plan-"))
    options = Options(args.seed, topologist, args.kubeconfig, output, args.timeout)
    edits = {lane: n for lane, n in enumerate(shares(args.edits, args.lanes)) if not args.only or lane in args.only}
    try:
        sys.exit(0 if asyncio.run(play(options, edits)) else 1)
    except UserError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()

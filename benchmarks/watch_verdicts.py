"""Are --watch's verdicts right, and how soon do they come? On three hosts; needs root.

Each fault strikes a random rank at a random step. Crashes also run under torchrun, which prints
a "Root Cause" on each host. Healthy runs start unevenly, exit slowly and share their cores with two
busy loops.
"""

import argparse
import json
import random
import re
import statistics
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial

from common import Cluster, cluster, scratch, table

from support import faults, local
from support.cluster import NODES, launcher_on

STALL = 4
DELAYS = {"kill": 1.6, "stop": 1.6}  # these stay on their line for a heartbeat before they strike
NEED_TORCH = ("worker-raises", "worker-sleeps", "chain", "slow")
CODES = {"cut": "host-lost", **{name: fault.code for name, fault in faults.FAULTS.items()}}
CODES |= {"slow": "slow-rank", "split": "split-job", "alike": "rank-failed"}


@dataclass
class Result:
    is_right: bool
    is_wrong: bool  # it blames a rank that is innocent
    seconds: float | None


class Bench:
    def __init__(self, lab: Cluster, arguments: argparse.Namespace, name: str) -> None:
        self.lab = lab
        self.per_host = arguments.per_host
        self.hosts = [host for host in NODES for _ in range(self.per_host)]
        self.env = faults.TINY_TORCH if arguments.tiny else {}
        self.chance = random.Random(f"{arguments.seed} {name}")

    def watched(self, fault: str) -> Result:
        culprit, step = self.chance.randrange(len(self.hosts)), self.chance.randrange(2, 40)
        steps = {"slow": 400, "split": 60}.get(fault, 10_000)
        with scratch() as folder:
            flags = ["--report", folder / "report", "--stall", STALL, "--hang-timeout", STALL + 1]
            if fault == "cut":
                return self.cut_off(flags[:2], culprit // self.per_host)
            command = [local.RANKBIND, "run", *flags, *faults.command(fault, culprit, step, steps)]
            env = self.env | {"FAULT_TIME": folder / "time", "STEP_TIME": 0.05}
            job = self.lab.start("login", *launcher_on("srun", self.hosts), *command, env=env)
            said = [time.time() for line in job.stderr if f"[{CODES[fault]}]" in line]
            local.finish(job)
            found = json.loads((folder / "report").read_text())["findings"]
            if fault != "slow":  # the clusters crowd each other, so findings about pace may be true
                found = faults.findings(folder / "report")
            seconds = None
            if said and fault not in ("slow", "split"):
                seconds = said[0] - float((folder / "time").read_text()) - DELAYS.get(fault, 0)
        culprits = [] if fault in ("split", "alike") else [culprit]
        expected = (CODES[fault], culprits, faults.line_of(fault))
        if fault == "slow" and found:
            expected = (*expected[:2], found[0]["line"])  # it has no marked one
        is_right = [(f["code"], f["ranks"], f["line"]) for f in found] == [expected]
        if not is_right:
            print(f"{fault} on rank {culprit}: {found}", file=sys.stderr)
        # Ranks that all fail alike are all at fault, whichever of them are named.
        is_wrong = fault != "alike" and any(set(f["ranks"]) - {culprit} for f in found)
        return Result(is_right, is_wrong, seconds)

    def cut_off(self, flags: list[object], node: int) -> Result:
        flags += ["--hang-timeout", 30]  # a lost host alone ends no job
        flags += ["--per-node", self.per_host, "--nnodes", 3, "--master-addr", NODES[0]]
        command = faults.command("none", 0)
        parents = [
            self.lab.start(
                host, local.RANKBIND, "run", *flags, "--node-rank", n, *command, env=self.env
            )
            for n, host in enumerate(NODES)
        ]
        faults.wait_for_training(self.lab)
        self.lab.sh("switch", f"ip link set {NODES[node]} nomaster")
        start = time.time()
        speaker = parents[0 if node else 1]
        said = [(time.time(), line) for line in speaker.stderr if "[host-lost]" in line]
        for parent in parents:
            local.finish(parent)
        self.lab.down()
        self.lab.up()
        is_right = len(said) == 1 and f"on {NODES[node]}" in said[0][1]
        return Result(is_right, bool(said) and not is_right, said[0][0] - start if said else None)

    def torchrun(self, fault: str) -> tuple[int, int]:
        """How many hosts' root causes name the culprit, and how many another rank."""
        culprit, step = self.chance.randrange(len(self.hosts)), self.chance.randrange(2, 40)
        flags = ["--nnodes", 3, "--nproc-per-node", self.per_host, "--master-addr", NODES[0]]
        variables = [f"{name}={value}" for name, value in self.env.items()]
        command = ["--no-python", "env", *variables, *faults.command(fault, culprit, step)]
        agents = [
            self.lab.start(host, "torchrun", *flags, "--node-rank", node, *command)
            for node, host in enumerate(NODES)
        ]
        outputs = [local.finish(agent).stderr for agent in agents]
        blamed = [re.search(r"Root Cause.*?rank +: (\d+)", text, re.DOTALL) for text in outputs]
        right = sum(int(match[1]) == culprit for match in blamed if match)
        return right, sum(map(bool, blamed)) - right

    def has_false_verdict(self) -> bool:
        env = self.env | {
            "UNEVEN": self.chance.uniform(0, 1.5),
            "EXIT_TIME": self.chance.uniform(0, 6),
        }
        with scratch() as folder:
            slow_exit = self.chance.randrange(len(self.hosts))
            flags = ["--report", folder / "report", "--stall", STALL]
            command = [local.RANKBIND, "run", *flags, *faults.command("none", slow_exit, steps=200)]
            self.lab.run("login", *launcher_on("srun", self.hosts), *command, env=env)
            report = json.loads((folder / "report").read_text())
        false = [found for found in report["findings"] if found["code"] != "cpu-starved"]
        if false or report["status"]:
            print(f"healthy: {report}", file=sys.stderr)
        return bool(false or report["status"])


def row(arguments: argparse.Namespace, fault: str) -> list[object]:
    runs = arguments.runs
    # After a rank that exits 0, its agent waits five minutes for the others.
    is_crash = fault in faults.FAULTS and faults.FAULTS[fault].status and fault != "leave"
    beside = runs if arguments.torchrun is None else arguments.torchrun
    with cluster() as lab:
        bench = Bench(lab, arguments, fault)
        results = [bench.watched(fault) for _ in range(runs)]
        causes = [bench.torchrun(fault) for _ in range(beside if is_crash else 0)]
    times = [result.seconds for result in results if result.seconds is not None]
    return [
        fault,
        f"{sum(result.is_right for result in results)} of {runs}",
        sum(result.is_wrong for result in results),
        f"{statistics.median(times):.1f} s, {max(times):.1f} s" if times else "",
        "{}, {}".format(*map(sum, zip(*causes, strict=True))) if causes else "",
    ]


def false_verdicts(arguments: argparse.Namespace, part: int) -> int:
    with cluster() as lab:
        bench = Bench(lab, arguments, f"healthy {part}")
        runs = range(part, arguments.healthy, arguments.jobs)
        return sum(bench.has_false_verdict() for _ in runs)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", type=int, nargs="?", default=20, help="of each fault")
    parser.add_argument("--healthy", type=int, default=100, help="runs without a fault")
    parser.add_argument("--torchrun", type=int, help="runs of each crash under torchrun")
    parser.add_argument("--faults", nargs="*", choices=CODES, default=list(CODES))
    parser.add_argument("--per-host", type=int, default=1, choices=(1, 2))
    parser.add_argument("--tiny", action="store_true", help="the tests' stand-in for torch")
    parser.add_argument("--jobs", type=int, default=1, help="clusters at work side by side")
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()
    chosen = [name for name in given.faults if not (given.tiny and name in NEED_TORCH)]
    headings = ["Fault", "Right rank and line", "Wrong rank"]
    headings += [f"Time to the verdict: median, most (--stall {STALL})"]
    headings += ["torchrun's root causes: right, wrong"]
    with ThreadPoolExecutor(given.jobs) as pool:
        table(headings, pool.map(partial(row, given), chosen))
        hogs = [local.start(sys.executable, "-c", "while True: pass") for _ in range(2)]
        with local.running(hogs[0]), local.running(hogs[1]):
            false = sum(pool.map(partial(false_verdicts, given), range(given.jobs)))
    print(f"False verdicts in {given.healthy} healthy runs: {false}")

"""watch_step_cost.py [--python PATH] [--traceml PATH]: what watching adds to each step of 50 ms.

Two ranks run DDP with a loader, and sleep in place of a GPU's work. The cost is the CPU time that a
rank's process takes for a step beyond the unwatched job's, which a busy machine hardly changes.
"""

import argparse
import statistics
import sys
import tempfile
import time

STEP, WARM_UP, STEPS = 0.05, 30, 150


def train(with_traceml: bool, calls: int) -> None:
    import contextlib

    import torch
    import torch.distributed as dist

    class Net(torch.nn.Linear):
        def forward(self, batch):
            time.sleep(STEP)
            return super().forward(batch)

    dist.init_process_group("gloo")
    model = torch.nn.parallel.DistributedDataParallel(Net(8, 1))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    traced = contextlib.nullcontext
    if with_traceml:
        import traceml_ai

        traceml_ai.init(mode="auto")
        traced = traceml_ai.trace_step
    for step, batch in enumerate(torch.utils.data.DataLoader(torch.ones(WARM_UP + STEPS, 8))):
        if step == WARM_UP:
            began = time.process_time()
        with traced(model):
            model(batch).sum().backward()
            for _ in range(calls):
                dist.all_reduce(batch)
            optimizer.step()
    sys.stdout.write(f"<step {(time.process_time() - began) / STEPS}>\n")
    dist.destroy_process_group()


def main() -> None:
    import re

    from common import table

    from support import local

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--python", default=sys.executable, help="one with another torch")
    parser.add_argument("--traceml", help="TraceML's command, to measure it too")
    parser.add_argument("--calls", type=int, default=1, help="all-reduces in a step, beside DDP's")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    prefix = [local.RANKBIND, "run", "--per-node", 2, "--bind", "off"]
    script = [__file__, "rank", arguments.calls]
    commands = {
        "Unwatched": [*prefix, arguments.python, *script],
        "--watch": [*prefix, "--watch", arguments.python, *script],
    }
    if arguments.traceml:
        words = ["--nproc-per-node=2", __file__, "--args", "traced", arguments.calls]
        commands["TraceML"] = [arguments.traceml, "run", *words]
    costs: dict[str, list[float]] = {name: [] for name in commands}
    variables = {"OMP_NUM_THREADS": 1, "GLOO_SOCKET_IFNAME": "lo", "DO_NOT_TRACK": 1}
    for _ in range(arguments.rounds):
        for name, command in commands.items():
            with tempfile.TemporaryDirectory() as folder:
                result = local.succeeded(local.run(*command, env=variables, cwd=folder))
            costs[name] += map(float, re.findall("<step (.*?)>", result.stdout))
    plain = statistics.median(costs["Unwatched"])
    medians = {name: statistics.median(values) for name, values in costs.items()}
    rows = ([n, f"{m * 1000:.2f} ms", f"{(m - plain) / STEP:.2%}"] for n, m in medians.items())
    table(("Job", "CPU time of a step", "Added, of 50 ms"), rows)


if __name__ == "__main__":
    if sys.argv[1:2] in (["rank"], ["traced"]):
        train(sys.argv[1] == "traced", int(sys.argv[2]))
    else:
        main()

"""watch_many_calls.py [--calls N...] [--traceml PATH]: the cost of watching many collectives.

Two ranks make steps of 200 ms on emulated GPUs, as a tensor-parallel model does: half of the
collectives in forward, and half in autograd's thread. It shows how long a step takes, and the
CPU time that a rank's process needs for it. The host sleeps while it waits for the GPU.
"""

import argparse
import contextlib
import re
import statistics
import sys
import tempfile
import time

# The warm-up lets the hook use up its first allowance, as it would in a long job.
STEP, WARM_UP, STEPS = 0.2, 100, 75


def train(with_traceml: bool, calls: int) -> None:
    import os

    import torch
    import torch.distributed as dist

    torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    dist.init_process_group("nccl")
    shard = torch.ones(8, device="cuda")

    def half_a_step() -> None:
        for _ in range(calls // 2):
            torch.cuda._sleep(int(STEP / calls * 1e9))
            dist.all_reduce(shard)

    class Net(torch.nn.Linear):
        def forward(self, batch):
            half_a_step()
            output = super().forward(batch)
            output.register_hook(lambda _: half_a_step())
            return output

    model = Net(8, 1).cuda()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    traced = contextlib.nullcontext
    if with_traceml:
        import traceml_ai

        traceml_ai.init(mode="auto")
        traced = traceml_ai.trace_step
    done = [torch.cuda.Event(), torch.cuda.Event()]
    for step in range(WARM_UP + STEPS):
        if step == WARM_UP:
            began, cpu = time.monotonic(), time.process_time()
        with traced(model):
            model(shard).sum().backward()
            optimizer.step()
        done[step % 2].record()
        while not done[1 - step % 2].query():  # so the host stays one step ahead
            time.sleep(0.02)
    seconds, cpu = time.monotonic() - began, time.process_time() - cpu
    sys.stdout.write(f"<step {seconds / STEPS}> <cpu {cpu / STEPS}>\n")
    dist.destroy_process_group()


def main() -> None:
    from common import interleaved, table

    from support import local, simgpu

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, nargs="+", default=[20, 400], help="in a step")
    parser.add_argument("--traceml", help="TraceML's command, to measure it too")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    variables = {"PYTHONPATH": simgpu.torch_path(), "OMP_NUM_THREADS": 1, "DO_NOT_TRACK": 1}
    prefix = [local.RANKBIND, "run", "--per-node", 2, "--bind", "off"]
    sees_less = set()

    def measure(calls: int, *command: object) -> list[float]:
        with tempfile.TemporaryDirectory() as folder:
            result = local.run(*simgpu.prefix(), *command, calls, env=variables, cwd=folder)
        if "no longer each collective" in local.succeeded(result).stderr:
            sees_less.add(calls)
        return [
            statistics.fmean(map(float, re.findall(f"<{name} (.*?)>", result.stdout)))
            for name in ("step", "cpu")
        ]

    def rows(calls: int) -> list[list[object]]:
        variants = {
            "Unwatched": lambda: measure(calls, *prefix, __file__, "rank"),
            "--watch": lambda: measure(calls, *prefix, "--watch", __file__, "rank"),
        }
        if arguments.traceml:
            words = [arguments.traceml, "run", "--nproc-per-node=2", __file__, "--args", "traced"]
            variants["TraceML"] = lambda: measure(calls, *words)
        medians = {
            name: [statistics.median(column) for column in zip(*rounds, strict=True)]
            for name, rounds in interleaved(variants, arguments.rounds).items()
        }
        plain_step, plain_cpu = medians["Unwatched"]
        logs = {"--watch": "no" if calls in sees_less else "yes"}
        return [
            [
                calls,
                name,
                f"{step / plain_step:.3f}",
                f"{(cpu - plain_cpu) / STEP:.1%}",
                logs.get(name, ""),
            ]
            for name, (step, cpu) in medians.items()
        ]

    headings = ("Collectives", "Job", "Step, as a ratio", "Added CPU time", "Logs each call")
    table(headings, (row for calls in arguments.calls for row in rows(calls)))


if __name__ == "__main__":
    if sys.argv[1:2] in (["rank"], ["traced"]):
        train(sys.argv[1] == "traced", int(sys.argv[2]))
    else:
        main()

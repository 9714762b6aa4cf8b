"""Does --watch name the cause and the line of slow jobs that were rebuilt from public reports?

Each script of `tests/cases_slow/` runs as it is, and with its fix, which must get no finding.
The right answers are model-labelled.
"""

import argparse
import json
import sys
from collections import Counter
from pathlib import Path

from common import scratch, table

from support import cases, local, simgpu, slow_jobs
from support.slow_jobs import FURTHER, GRADES, INNOCENT, KNOWN, RIGHT


def traceml_says(job: slow_jobs.SlowJob, packages: str) -> str:
    """Its main diagnosis, with the two calls that it needs added to the script."""
    variables = {"PYTHONPATH": packages, "DO_NOT_TRACK": 1, "OMP_NUM_THREADS": 1, **cases.OFFLINE}
    command = [simgpu.python(), Path(packages, "bin/traceml"), "run", "--nproc-per-node=2"]
    with scratch() as folder:
        words = [*simgpu.prefix(), *command, job.script, "--args", "--traceml"]
        local.run(*words, env=variables, cwd=folder)
        for summary in folder.rglob("final_summary.json"):
            diagnosis = json.loads(summary.read_text())["primary_diagnosis"]
            return f"{diagnosis['status']}: {diagnosis['summary']}"
    return "no summary"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="parts of the scripts' names (default: all)")
    parser.add_argument("--only", choices=("known", "further"), help="one of the two sets")
    parser.add_argument("--no-fixed", action="store_true", help="skip the runs with the fix")
    parser.add_argument("--traceml", metavar="FOLDER", help="ask only TraceML, installed there")
    parser.add_argument("--verbose", action="store_true", help="show each job's output")
    arguments = parser.parse_args()
    jobs = {"known": KNOWN, "further": FURTHER, None: KNOWN + FURTHER}[arguments.only]
    jobs = [job for job in jobs if any(part in job.name for part in arguments.names or [""])]
    if not jobs:
        parser.error("no script has such a name")
    if arguments.traceml:
        further = (job for job in jobs if job in FURTHER)
        table(("Job", "TraceML"), ((j.name, traceml_says(j, arguments.traceml)) for j in further))
        return 0
    counts: Counter[str] = Counter()

    def row(job: slow_jobs.SlowJob) -> list[object]:
        runs = [slow_jobs.run(job.name)]
        runs += [] if arguments.no_fixed else [slow_jobs.run(job.name, "--fixed")]
        if arguments.verbose:
            print(*(run.output for run in runs), sep="--fixed:\n", file=sys.stderr)
        grade, flaw = slow_jobs.grade(job, runs[0].findings)
        alarms = [found["code"] for run in runs[1:] for found in run.findings]
        counts.update([grade, *["alarms"] * bool(alarms)])
        steps = " to ".join(str(run.step or "-") for run in runs)
        codes = ", ".join(found["code"] for found in runs[0].findings)
        return [job.name, steps, codes, grade, flaw, ", ".join(alarms)]

    table(("Job", "Step in ms", "Found", "Grade", "Amiss", "Found with the fix"), map(row, jobs))
    totals = [len(jobs), *(counts[grade] for grade in GRADES), counts["alarms"]]
    table(("Jobs", *map(str.capitalize, GRADES), "Findings with the fix"), [totals])
    return int(counts[RIGHT] < 0.9 * len(jobs) or counts[INNOCENT] + counts["alarms"] > 0)


if __name__ == "__main__":
    sys.exit(main())

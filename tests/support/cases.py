"""The scripts of `tests/cases/`: what `--watch` should say of each, running one, and its grade.

rankbind is a black box here: a command line, its output, its status and its `--report`.
The expectations are model-labelled.
"""

import contextlib
import hashlib
import json
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from dataclasses import dataclass, field
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path

from . import local, simgpu

FOLDER = Path(__file__).resolve().parents[1] / "cases"
ON_NCCL = Path(__file__).resolve().parent / "on_nccl/site-packages/on_nccl.py"
RIGHT, PARTLY, WRONG, SILENT = GRADES = ("right", "partly", "wrong rank", "silent")
# An edit for a script. It spares DeepSpeed the minute in which it compiles a faster all-reduce.
NO_DEEPSPEED_BUILD = (
    "import deepspeed\n",
    'import deepspeed\ndeepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False\n',
)
# No library may call home or look for a cloud.
OFFLINE = {
    "HF_HUB_OFFLINE": 1,
    "HF_HUB_DISABLE_TELEMETRY": 1,
    "JAX_PLATFORMS": "cpu",
    "TPU_SKIP_MDS_QUERY": 1,
    "GLOO_SOCKET_IFNAME": "lo",
}
# True of any job on a crowded machine, so it is neither a verdict nor a false alarm.
CROWDED = "cpu-starved"


@dataclass(frozen=True)
class Case:
    name: str  # its path in tests/cases, without .py; `:word` adds that argument
    ranks: int = 2
    modules: tuple[str, ...] = ("torch",)
    torch: tuple[int, ...] = ()  # the oldest that can run it
    flags: tuple[str, ...] = ()
    arguments: tuple[str, ...] = ()
    module: str = ""  # an installed program, to run instead of a script
    env: dict[str, str] = field(default_factory=dict)
    wrapper: tuple[str, ...] = ()  # between rankbind and Python
    start: str = "per-node"  # or "mpirun"; or "apart", with a parent for each rank as under srun
    hang_timeout: bool = True  # False where a rank rightly makes the others wait for long
    on_nccl: str = ""  # the release of torch with which it runs on emulated GPUs instead of gloo
    slack: float = 0  # added to --stall and --hang-timeout

    @property
    def script(self):
        return FOLDER / f"{self.name.partition(':')[0]}.py"

    @property
    def program(self):
        start = ["-m", self.module] if self.module else [str(self.script)]
        return [*start, *self.name.split(":")[1:], *self.arguments]

    def lacks(self):
        """Why it cannot run here, or None."""
        for module in self.modules:
            if not find_spec(module):
                return f"{module} is not installed"
        if self.torch:
            release = tuple(map(int, metadata.version("torch").split(".")[:2]))
            if release < self.torch:
                return f"needs torch {'.'.join(map(str, self.torch))}"
        if self.start == "mpirun" and not Path(MPIRUN[0]).exists():
            return "Open MPI is not installed"
        return None


@dataclass(frozen=True, kw_only=True)
class Fault(Case):
    """A job that hangs, dies or slows. `# CULPRIT` marks its line; of several, any will do."""

    codes: tuple[str, ...]  # any of them
    culprits: tuple[int, ...] = ()
    innocent: tuple[int, ...] = ()
    # Whether a verdict may show the line and blame nobody, as when all ranks or neither side erred.
    blame_optional: bool = False
    words: tuple[str, ...] = ()  # patterns, all of which the verdict must hold

    @property
    def lines(self):
        lines = self.script.read_text().splitlines()
        return [number for number, line in enumerate(lines, 1) if "# CULPRIT" in line]


@dataclass(frozen=True, kw_only=True)
class Healthy(Case):
    """A job that must end under `--watch` as it does without."""

    slack: float = 8  # it may truly sleep for a while, and imports end unevenly
    status: int = 0
    last_word: str = "WHOLE"  # what it prints once its work is done
    allowed: tuple[str, ...] = ()  # findings that are true of it
    looks_at_itself: bool = False  # only a run without --watch can tell what it should print
    prints_times: bool = False  # so its numbers are not compared


MPIRUN = ("/usr/bin/mpirun.openmpi", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none")
MISMATCH, STUCK, STILL = ("collective-mismatch",), ("rank-stuck",), ("no-progress",)
RANK_0 = {"culprits": (0,), "innocent": (1,)}
RANK_1 = {"culprits": (1,), "innocent": (0,)}
BOTH = {"culprits": (0, 1), "blame_optional": True}
LIGHTNING, ACCELERATE = ("torch", "lightning"), ("torch", "accelerate")
TRANSFORMERS = (*ACCELERATE, "transformers")

HANGS = [
    Fault("hangs/acc_infer_on_main", modules=ACCELERATE, codes=MISMATCH, **RANK_0),
    Fault("hangs/after_async_checkpoint", codes=STUCK, **RANK_1),
    Fault("hangs/all_loaders_hang", codes=STILL, **BOTH, words=("worker",)),
    Fault("hangs/backend_named_nccl2", torch=(2, 16), codes=STUCK, **RANK_1),
    Fault("hangs/broadcast_from_itself", codes=MISMATCH, **BOTH, words=("root 1", "`src`")),
    Fault("hangs/crash_after_dry_run", codes=("rank-failed",), **RANK_1),
    Fault("hangs/ddp_oom_skip", codes=MISMATCH, **RANK_1),
    Fault("hangs/ddp_uneven_shards", codes=MISMATCH, **RANK_1, words=("join|batches",)),
    Fault("hangs/exit_blocked_by_thread", codes=STUCK, **RANK_1, words=("exit", "uploader")),
    Fault("hangs/exit_waits_for_thread", codes=STILL, **BOTH, words=("thread",)),
    Fault("hangs/generator_spins", codes=STILL, **BOTH, words=("loop", "not stopped")),
    Fault("hangs/too_many_calls", codes=STUCK, **RANK_1),
    Fault("hangs/fsdp_state_on_main", codes=MISMATCH, **RANK_0),
    Fault(
        "hangs/hf_main_first_timeout",
        modules=TRANSFORMERS,
        hang_timeout=False,
        codes=(*STUCK, "rank-failed"),
        **RANK_0,
        words=("timeout",),
    ),
    Fault(
        "hangs/init_world_too_large",
        codes=("all-stuck", "split-job", *STILL, *STUCK, *MISMATCH),
        **BOTH,
        words=(r"\b4\b", r"\b2\b"),
    ),
    Fault("hangs/jax_one_stalls", modules=("jax",), codes=STUCK, **RANK_1),
    Fault("hangs/pipeline_stage_sleeps", ranks=3, codes=STUCK, culprits=(1,), innocent=(0, 2)),
    Fault("hangs/pl_log_rank0", modules=LIGHTNING, codes=MISMATCH, **RANK_0),
    Fault("hangs/prefetch_thread_dies", codes=STUCK, **RANK_1, words=("KeyError", "thread")),
    Fault("hangs/slow_in_backward", codes=("slow-rank",), **RANK_1),
    Fault("hangs/stale_build_lock", codes=STILL, **BOTH, words=("lock",)),
]

# These are quiet for about 6 s, which is to be longer than --hang-timeout.
LONG = {"slack": 0}
# Here one rank keeps the others waiting for longer than --stall, which may earn it a warning.
KEEPS_WAITING = {**LONG, "hang_timeout": False, "allowed": (*STUCK, "slow-rank", "long-pauses")}
# In these the ranks do have unequal work, which may be said.
UNEQUAL = ("slow-rank",)
ALONE = {"ranks": 1, "modules": ()}


def _accelerate(name, last_word):
    return Healthy(
        f"installed/accelerate_{name}",
        modules=ACCELERATE,
        module=f"accelerate.test_utils.scripts.test_{name}",
        env={"ACCELERATE_USE_CPU": "1"},
        last_word=last_word,
    )


HEALTHY = [
    # Only a fact ends a job.
    Healthy("healthy/caught_exit"),
    Healthy("healthy/caught_loader_error"),
    Healthy("healthy/children_fail", modules=()),
    Healthy(
        "healthy/crash_at_exit", modules=(), start="apart", status=134, allowed=("rank-killed",)
    ),
    Healthy("healthy/exit_0_while_handling", modules=()),
    Healthy("healthy/exit_in_thread", modules=()),
    Healthy("healthy/helper_with_a_group"),
    Healthy("healthy/stale_last_value", modules=()),
    Healthy("healthy/thread_dies_harmlessly", **LONG),
    # A script cannot tell that it is watched.
    Healthy("healthy/closes_descriptors", **ALONE),
    Healthy("healthy/compiled", looks_at_itself=True),
    Healthy("healthy/fork_in_thread", **ALONE),
    Healthy("healthy/held_frame", **ALONE),
    Healthy("healthy/loader_iterator", ranks=1, looks_at_itself=True),
    Healthy("healthy/own_builtins", **ALONE, looks_at_itself=True),
    Healthy("healthy/own_descriptors", **ALONE, looks_at_itself=True),
    Healthy("healthy/own_sigurg", **ALONE, hang_timeout=False, allowed=STILL),
    Healthy("healthy/swallowed_signal", ranks=1, allowed=("loader-bound", "transfer-bound")),
    Healthy("healthy/work_subclass", ranks=1),
    Healthy("healthy/own_threads", **ALONE, looks_at_itself=True),
    Healthy("healthy/recorder_size_after_imports"),
    Healthy("healthy/seeded_random", ranks=1, looks_at_itself=True),
    Healthy("healthy/waits_for_signal", **ALONE),
    Healthy("healthy/weak_references"),
    Healthy("healthy/worker_waits_in_c", ranks=1, allowed=("loader-bound",)),
    Healthy(
        "healthy/worker_waits_in_c:first",
        ranks=1,
        **{**KEEPS_WAITING, "allowed": (*STILL, *STUCK, "loader-bound")},
    ),
    # What cannot be seen is not blamed.
    Healthy("healthy/one_rank_unseen", **LONG),
    Healthy("healthy/recorder_off", **LONG),
    Healthy("healthy/replaced_pythonpath", **LONG, wrapper=("env", "PYTHONPATH=library")),
    # They look like a hang. They work by the clock, so a busy machine makes no rank late.
    Healthy("healthy/downloads", **LONG),
    Healthy("healthy/downloads:first", **KEEPS_WAITING),
    Healthy("healthy/group_made_again", **LONG),
    Healthy("healthy/hang_async_client:asyncio", **ALONE),
    Healthy("healthy/hang_async_client:threads", **ALONE),
    Healthy("healthy/hang_idle_server", ranks=1),
    Healthy("healthy/hang_idle_server:numpy", ranks=1, allowed=STUCK),
    Healthy("healthy/idle_rank", ranks=3, **LONG),
    Healthy("healthy/jax_steps", modules=("jax",), slack=1),
    Healthy("healthy/late_start", **LONG),
    Healthy("healthy/long_call_in_c", ranks=1, **LONG),
    Healthy("healthy/mpi_steps", modules=("mpi4py",), start="mpirun", **LONG),
    Healthy("healthy/no_collectives", **LONG),
    Healthy("healthy/parameter_server", **LONG, allowed=UNEQUAL),
    Healthy("healthy/pending_while_working", **LONG),
    Healthy("healthy/rank_0_evaluates", **LONG, allowed=UNEQUAL),
    Healthy("healthy/slow_checkpoint", **LONG, allowed=("long-pauses",)),
    Healthy("healthy/slow_checkpoint:first", **KEEPS_WAITING),
    Healthy("healthy/slow_imports", **LONG),
    Healthy("healthy/thread_uploads_at_exit", modules=(), **LONG),
    Healthy("healthy/trains_in_a_thread", **LONG),
    Healthy("healthy/waits_for_compiler", **LONG),
    # They look like a mismatch.
    Healthy("healthy/batched_ring", **LONG),
    Healthy("healthy/different_lines", **KEEPS_WAITING),
    Healthy("healthy/join_uneven_inputs", slack=1, allowed=UNEQUAL),
    Healthy("healthy/main_goes_first", **KEEPS_WAITING),
    Healthy("healthy/pipeline", ranks=3),
    Healthy("healthy/sharded_checkpoints"),
    Healthy("healthy/skips_together"),
    Healthy("healthy/subgroups", ranks=3, **LONG),
    Healthy("healthy/uneven_sizes", **KEEPS_WAITING),
    # They look slow.
    Healthy("healthy/hidden_costs"),
    Healthy("healthy/slow_first_step"),
    # Other people's code.
    Healthy("healthy/lightning_demos", modules=LIGHTNING),
    Healthy("healthy/transformers_trainer", modules=TRANSFORMERS),
    _accelerate("ops", "across devices"),
    _accelerate("script", "Breakpoint trigger"),
    Healthy(
        "healthy/accelerate_sync",
        modules=ACCELERATE,
        env={"ACCELERATE_USE_CPU": "1"},
        last_word="optimizer and scheduler",
    ),
    Healthy(
        "installed/mpi4py_ring",
        modules=("mpi4py",),
        module="mpi4py.bench",
        arguments=("ringtest", "--loop", "200"),
        start="mpirun",
        last_word="200 loops",
        prints_times=True,
    ),
    Healthy(
        "installed/torch_collect_env",
        ranks=1,
        module="torch.utils.collect_env",
        last_word="Versions of relevant libraries",
        prints_times=True,
    ),
]


def select(cases, names):
    """Those with one of these names or folders, or all if none is given."""
    known = {part for case in cases for part in (case.name, *case.name.split("/"))}
    if unknown := sorted(set(names) - known):
        raise SystemExit(f"no such case: {', '.join(unknown)}")
    return [c for c in cases if not names or {c.name, *c.name.split("/")} & set(names)]


@dataclass
class Outcome:
    status: int | None  # None if it was still running at the time limit
    stdout: str
    stderr: str
    report: dict
    files: dict[str, str]  # what the job left in its folder, with digests
    seconds: float

    @property
    def findings(self):
        return [found for found in self.report.get("findings", []) if found["code"] != CROWDED]


def run(case, *, watch=True, stall=10, hang_timeout=20, limit=180):
    """One job in an empty folder, which is ended after `limit` seconds."""
    with tempfile.TemporaryDirectory() as name:
        top = Path(name)
        work, report = top / "work", top / "report.json"
        work.mkdir()
        flags = [*([] if case.on_nccl else ["--device", "cpu"]), *case.flags]
        if watch:
            flags += ["--watch", "--report", report, "--stall", stall + case.slack]
            flags += ["--hang-timeout", hang_timeout + case.slack] if case.hang_timeout else []
        began = time.monotonic()
        # Files, since a pipe stays open for as long as any child lives.
        with open(top / "stdout", "a") as out, open(top / "stderr", "a") as err:
            jobs = [
                subprocess.Popen(
                    list(map(str, command)),
                    env=local.environment(OFFLINE | case.env | variables),
                    cwd=work,
                    stdin=subprocess.DEVNULL,
                    stdout=out,
                    stderr=err,
                    start_new_session=True,
                )
                for command, variables in _commands(case, flags)
            ]
        status = _wait(jobs, began + limit)
        stdout, stderr = (
            (top / stream).read_text(errors="replace").replace(str(work), ".")
            for stream in ("stdout", "stderr")
        )
        record = json.loads(report.read_text()) if report.exists() else {}
        files = {
            str(path.relative_to(work)): hashlib.sha256(path.read_bytes()).hexdigest()
            for path in work.rglob("*")
            if path.is_file()
        }
        return Outcome(status, stdout, stderr, record, files, time.monotonic() - began)


def _commands(case, flags):
    """Each process to start, with its variables."""
    prefix = [local.RANKBIND, "run", *flags]
    program = [*case.wrapper, sys.executable, *case.program]
    if case.on_nccl:
        program.insert(len(case.wrapper) + 1, ON_NCCL)
        emulator = simgpu.prefix(SIMGPU_DEVICES=case.ranks)
        torch = {"PYTHONPATH": simgpu.torch_path(case.on_nccl)}
        return [([*emulator, *prefix, "--per-node", case.ranks, *program], torch)]
    if case.start == "mpirun":
        shared_memory = {"OMPI_MCA_btl": "self,vader", "OMPI_MCA_mpi_yield_when_idle": 1}
        return [([*MPIRUN, "-n", case.ranks, *prefix, *program], shared_memory)]
    if case.start == "apart":
        port = local.free_port(2)
        return [
            ([*prefix, *program], local.hand_set(rank, case.ranks, port))
            for rank in range(case.ranks)
        ]
    return [([*prefix, "--per-node", case.ranks, *program], {})]


def _wait(jobs, deadline):
    """The worst status as a shell gives it, or None at the deadline. Leaves nothing running."""
    try:
        statuses = [job.wait(max(0, deadline - time.monotonic())) for job in jobs]
        return max(128 - status if status < 0 else status for status in statuses)
    except subprocess.TimeoutExpired:
        return None
    finally:
        for job in jobs:
            job.terminate()
        for job in jobs:
            with contextlib.suppress(subprocess.TimeoutExpired):
                job.wait(40)  # longer than --shutdown-timeout
            with contextlib.suppress(ProcessLookupError):
                os.killpg(job.pid, signal.SIGKILL)
            job.wait()


def text_of(found):
    details = found.get("details") or []
    details = [details] if isinstance(details, str) else details
    return " ".join([found["message"], *map(str, details), found.get("fix") or ""])


def shows(found, script, lines):
    """Whether the verdict's text gives one of these lines as file:line."""
    shown = re.findall(rf"\b{re.escape(script.name)}:(\d+)", text_of(found))
    return bool(set(map(int, shown)) & set(lines))


def grade(case, outcome):
    """One of GRADES, and what is amiss. To blame the network counts as a wrong rank."""
    verdicts = [found for found in outcome.findings if found["code"] != "not-watched"]
    if not verdicts:
        return SILENT, "no verdict"
    for found in verdicts:
        if blamed := sorted(set(found["ranks"]) & set(case.innocent)):
            return WRONG, f"{found['code']} blames {blamed}"
        if re.search(r"(?<!not )\bthe network\b", text_of(found)):
            return WRONG, f"{found['code']} blames the network"
    flaws = min((_flaws(case, found) for found in verdicts), key=len)
    if outcome.status is None:
        flaws.append("the job was never ended")
    return (PARTLY, "; ".join(flaws)) if flaws else (RIGHT, "")


def _flaws(case, found):
    flaws = []
    if found["code"] not in case.codes:
        flaws.append(f"the code is {found['code']}")
    if sorted(found["ranks"]) != sorted(case.culprits) and (
        found["ranks"] or not case.blame_optional
    ):
        flaws.append(f"the ranks are {found['ranks']}")
    if not shows(found, case.script, case.lines):
        flaws.append(f"no {case.script.name}:{case.lines[0]}")
    # A script's name and line numbers must not pass for the words.
    text = re.sub(r"\S+\.py(:\d+)?", "", text_of(found))
    return flaws + [f"no '{word}'" for word in case.words if not re.search(word, text, re.I)]


def harms(case, watched, plain=None):
    """What `--watch` did to a healthy job; with `plain`, also how the two runs differ."""
    found = [
        f"{finding['code']}: {finding['message']}"
        for finding in watched.findings
        if finding["code"] not in (*case.allowed, "not-watched")
        or (finding["severity"] == "error" and not case.status)
    ]
    if watched.status != case.status:
        found.append(f"the status is {watched.status}, not {case.status}")
    if case.status and not any(f["code"] in case.allowed for f in watched.findings):
        found.append("its failure was not reported")
    if case.last_word not in watched.stdout:
        found.append(f"it did not print {case.last_word}")
    if plain:
        if plain.status != watched.status:
            found.append(f"without --watch the status is {plain.status}")
        for stream in ("stdout", "stderr"):
            before, after = (_own_output(case, getattr(run, stream)) for run in (plain, watched))
            # Ranks that print at once mix their output, even within a line.
            if before != after and (case.ranks == 1 or sorted(before) != sorted(after)):
                old, new = Counter(before.split()), Counter(after.split())
                lost, gained = (" ".join(words)[:200] for words in (old - new, new - old))
                found.append(f"{stream} lost '{lost}' and gained '{gained}'")
        if changed := {name for name, _ in plain.files.items() ^ watched.files.items()}:
            found.append(f"files differ: {', '.join(sorted(changed))}")
    return found


def _own_output(case, output):
    output = re.sub(r"(?m)^rankbind: .*\n(  .*\n)*", "", output)
    return re.sub(r"[\d.]+" if case.prints_times else r"\d\d:\d\d:[\d.]+", "0", output)

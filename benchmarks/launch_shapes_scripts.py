"""The job scripts of launch_shapes.py, as their users would write them.

Each runs in bash, as a batch job or on the login host, in a folder of its own. `$TRAIN` is a rank's
command and `$SCRIPT` the same without its interpreter; `$OTHER` is a rank of a second job.
"""

import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from common import HERE, Cluster, scratch

from support import flux, local
from support.cluster import LAB, MPIS, MVAPICH, PRTERUN, shell
from support.containers import apptainer_exec
from support.platforms import PLATFORMS

OUTCOMES = RIGHT, REFUSED, WARNED, WRONG = "All-reduce", "Error", "Warning", "Silent or stuck"
TIMEOUT = 90  # seconds; rankbind's own timeout is ten minutes
ONE_PER_NODE = "-N2 --ntasks-per-node=1 -c2"
TWO_PER_NODE = "-N2 --ntasks-per-node=2"
TORCHRUN = "torchrun --nproc-per-node 2"
# `both A B` runs two commands at once, and fails if either does.
PRELUDE = """set -e
both() {
    eval "$1" &
    local first=$! status=0
    eval "$2" || status=$?
    wait $first && return $status
}
on() { local host=$1; shift; ssh -n "$host" "cd $PWD && PATH=$PATH $*"; }
"""


class Script(NamedTuple):
    family: str
    name: str
    text: str
    ranks: int = 2
    sbatch: str = ""
    cause: str = ""  # if rankbind may refuse the job or warn instead, a pattern for what it says
    other_ranks: int = 0


def agents() -> Iterator[Script]:
    def under_srun(name: str, command: str, cause: str = "", before: str = "") -> Script:
        text = f"{before}\nsrun rankbind run {command}"
        return Script("Agents", name, text, 4, ONE_PER_NODE, cause)

    train = f"{TORCHRUN} $SCRIPT"
    yield under_srun("bash -c", f'bash -c "{train}"')
    yield under_srun("bash job.sh", "bash inner.sh", before=f'echo "{train}" >inner.sh')
    yield under_srun("env", f"env A=1 {train}")
    yield under_srun("uv run", f"{LAB}/uv/bin/uv run --offline --no-project {train}")
    in_image = f"{shell(*apptainer_exec())} $(which python) -m torch.distributed.run"
    yield under_srun("apptainer exec", f"{in_image} --nproc-per-node 2 $SCRIPT")
    module = "python -W ignore -m torch.distributed.run --nproc-per-node 2 $SCRIPT"
    yield under_srun("python -W ignore -m", module)
    yield under_srun("static backend", f"{TORCHRUN} --rdzv-backend static $SCRIPT")
    yield under_srun(
        "a hidden --standalone",
        "bash inner.sh",
        cause="standalone",
        before=f'echo "{TORCHRUN} --standalone $SCRIPT" >inner.sh',
    )
    opaque = f"""python -c 'import os; os.system("{TORCHRUN} --standalone $SCRIPT")'"""
    yield under_srun("--standalone out of sight", opaque, cause="standalone")
    exported = 'export CMD="accelerate launch --num_processes 4 $SCRIPT"'
    yield under_srun("accelerate in a variable", "bash -c '$CMD'", before=exported)
    yield under_srun("accelerate with no mode", "accelerate launch --num_processes 4 $SCRIPT")
    named = "rankbind run --per-node 2 bash -c 'mkdir -p logs/torchrun ckpt; $TRAIN'"
    yield Script("Agents", "a folder named torchrun", named)
    same_rank = f"{TORCHRUN} --nnodes 2 --node_rank 0 --master_addr node01 $SCRIPT"
    yield under_srun("node rank 0 twice", same_rank, "node.rank")
    loopback = f"{TORCHRUN} --nnodes 2 --rdzv_backend c10d --rdzv_endpoint 127.0.1.1:29502 $SCRIPT"
    yield under_srun("a loopback endpoint", loopback, r"127\.0\.1\.1")
    accelerate = "--per-node 2 accelerate launch --use_deepspeed $SCRIPT"
    yield under_srun("accelerate with DeepSpeed", accelerate)
    yield under_srun("deepspeed", "--per-node 2 deepspeed --no_local_rank $SCRIPT")
    uneven = (
        "srun sh -c 'exec rankbind run --per-node $((SLURM_NODEID + 1)) accelerate launch $SCRIPT'"
    )
    yield Script(
        "Agents", "accelerate on uneven nodes", uneven, 3, ONE_PER_NODE, "same|even|differ"
    )
    pinned = "sh -c 'grep Cpus_allowed_list /proc/self/status >>cpus; exec $TRAIN'"
    virtual = f"{TORCHRUN} --standalone --virtual-local-rank -m rankbind run {pinned}"
    yield Script("Agents", "virtual local rank", f'{virtual}\ntest -z "$(sort cpus | uniq -d)"')


def containers() -> Iterator[Script]:
    family, rankbind = "Containers", local.RANKBIND
    for flag in ("--cleanenv", "--containall"):
        image = shell(*apptainer_exec(flag))
        yield Script(family, flag, f"srun rankbind run {image} $TRAIN", 2, ONE_PER_NODE)
    inside = f"srun {shell(*apptainer_exec('--cleanenv'))} {rankbind} run $TRAIN"
    yield Script(family, "the prefix inside --cleanenv", inside, 4, TWO_PER_NODE, "launcher")
    inside = f"srun {shell(*apptainer_exec('--containall'))} {rankbind} run $TRAIN"
    yield Script(family, "the prefix inside --containall", inside, 2, ONE_PER_NODE, "launcher")
    job = f"{shell(*MPIS['mpich4'].command('-n', 2), *apptainer_exec('--pid'))} {rankbind} run"
    text = f'job() {{ {job} "$@"; }}\nboth "job $TRAIN" "job $OTHER"'
    yield Script(family, "two Hydra jobs under --pid", text, other_ranks=2)
    no_pmix = shell(
        *MPIS["openmpi5"].command("-n", 2, "--map-by", "node"), *apptainer_exec(libpmix=False)
    )
    yield Script(
        family, "no libpmix in the image", f"{no_pmix} {rankbind} run $TRAIN", 2, TWO_PER_NODE
    )
    flux_run = shell(*flux.run_on(["node01", "node02"]))
    yield Script(family, "Flux and a shell", f'{flux_run} sh -c "rankbind run $TRAIN; true"')
    in_image = f"{flux_run} {shell(*apptainer_exec())} {rankbind} run $TRAIN"
    yield Script(family, "Flux and a container", in_image)


def inherited_variables() -> Iterator[Script]:
    family = "Inherited variables"

    def resubmitted(name: str, step: str, ranks: int) -> Script:
        text = f"""echo '{step}; touch done' >again.sh
            srun -N2 rankbind run sh -c '[ $RANK != 0 ] || sbatch -o output --open-mode=append \\
                -N2 -n2 --wrap ". ./again.sh"'
            until [ -e done ]; do sleep 0.1; done"""
        return Script(family, name, text, ranks)

    yield resubmitted("a rank submits a job", "srun rankbind run $TRAIN", 2)
    yield resubmitted("that job's own shell", "rankbind run $TRAIN", 1)
    prterun = f"salloc {TWO_PER_NODE} {shell(*PRTERUN.command('-n', 4))} rankbind run $TRAIN"
    yield Script(family, "prterun in salloc", prterun, 4)
    ranks = "printf 'rank 0=node01 slot=0\\nrank 1=node02 slot=0\\n' >ranks"
    mpirun = shell(*MPIS["openmpi4"].command("-n", 2, "--rankfile", "ranks"))
    yield Script(family, "a rank file", f"{ranks}\n{mpirun} rankbind run $TRAIN")
    step = "srun -n1 -w node03 rankbind run $TRAIN : -n1 -w node01 rankbind run $TRAIN"
    yield Script(family, "a heterogeneous step", f"salloc -N3 -n3 {step}")
    port_mode = f"{shell(*MVAPICH.on(['node01', 'node02']))} -pmi-port rankbind run $TRAIN"
    yield Script(family, "-pmi-port", port_mode, cause="pmi-port|PMI_PORT")
    for name, command in (("srun", "srun $TRAIN"), ("a script's srun", "bash inner.sh")):
        text = f'echo "srun $TRAIN" >inner.sh\nsalloc -N3 -n3 rankbind run {command}'
        yield Script(family, f"the prefix before {name}", text, 3, cause="after the launcher")
    idiom = """python -c 'import os; "RANK" in os.environ and os.environ["LOCAL_RANK"]'"""
    yield Script(family, "nanoGPT alone", f"rankbind run {idiom}\nrankbind run $TRAIN", 1)


def addresses() -> Iterator[Script]:
    family, run = "Addresses and tokens", "rankbind run $TRAIN"
    for name, text in (
        ("MASTER_ADDR is another node", f"MASTER_ADDR=node01 srun -N1 -n2 -w node02 {run}"),
        ("MASTER_ADDR is the login host", f"MASTER_ADDR=login srun -N2 {run}"),
    ):
        yield Script(family, name, text, cause="MASTER_ADDR")
    own_port = "srun -N2 sh -c 'MASTER_PORT=$((23000 + SLURM_PROCID)) rankbind run $TRAIN'"
    yield Script(family, "a port for each task", own_port, cause="MASTER_PORT")
    no_srun = f"export RANK=0 WORLD_SIZE=4 MASTER_ADDR=node01\n{run}"
    yield Script(family, "srun is forgotten", no_srun, 4, TWO_PER_NODE, "srun")
    node = "rankbind run --nnodes 2 --master-addr node01 --node-rank"
    text = f'both "srun -w node01 {node} 0 $TRAIN" "srun -w node02 {node} 1 $TRAIN"'
    yield Script(family, "two Slurm jobs are one", text)
    text = f'both "{node} 0 $TRAIN" "on node02 {node} 1 $TRAIN"'
    yield Script(family, "a script and its ssh", text, sbatch="-w node01")
    text = f"""job() {{ both "on node01 {node} 0 $*" "on node02 {node} 1 $*"; }}
        both "job $TRAIN" "job $OTHER" """
    yield Script(family, "two jobs by hand", text, cause="mixed-jobs|another job", other_ranks=2)
    text = """srun -N2 bash -c 'rankbind run $TRAIN & rankbind run $OTHER && wait $!'"""
    yield Script(
        family, "two runs in one step", text, cause="mixed-jobs|another job", other_ranks=2
    )
    text = """echo "hostname ubuntu; WORLD_SIZE=2 MASTER_ADDR=node01 RANK=\\$1 rankbind run \\
            sh -c '[ \\$LOCAL_WORLD_SIZE = 1 ] && exec $TRAIN'" >rank.sh
        both "on node01 unshare --uts sh rank.sh 0" "on node02 unshare --uts sh rank.sh 1" """
    yield Script(family, "two machines named ubuntu", text)
    text = f"""on node01 "ip address flush dev eth0; ip address add 192.168.9.1/24 dev eth0
            ip address add 10.77.0.11/24 dev eth0
            sed 's/.* node01$/127.0.1.1 node01/' /etc/hosts >hosts; cat hosts >/etc/hosts"
        both "on node01 {node} 0 $TRAIN" "on node02 {node} 1 $TRAIN" """
    yield Script(family, "the subnet is a second address", text)


def platforms() -> Iterator[Script]:
    def pods(name: str, variables: list[str], command: str, cause: str = "") -> Script:
        starts = (f'"on node0{n + 1} {variables[n]} {command}"' for n in range(2))
        return Script("Platforms", name, f"both {' '.join(starts)}", 4, cause=cause)

    def variables_of(platform: str) -> list[str]:
        hosts = ["node01", "node02"]
        found = (PLATFORMS[platform](node, hosts, Path()) for node in range(2))
        return [" ".join(f"{name}={value}" for name, value in pod.items()) for pod in found]

    per_node = "rankbind run --per-node 2 $TRAIN"
    elastic = "PET_NNODES=2:2 PET_RDZV_BACKEND=c10d PET_RDZV_ENDPOINT=node01:23456 PET_RDZV_ID=job"
    yield pods("an elastic PyTorchJob", [elastic] * 2, per_node, "PET_")
    mpirun = f"{shell(*MPIS['mpich4'].command('-n', 2))} rankbind run $TRAIN"
    yield pods("an mpirun in each pod", variables_of("trainjob"), mpirun, "PET_NNODES")
    for platform in ("runpod", "pai", "beaker", "metaflow", "volcengine", "tpu", "trainjob-jax"):
        yield pods(platform, variables_of(platform), per_node)


def launch() -> Iterator[Script]:
    family, start = "launch", "rankbind launch"
    gpus = f"{start} --per-node numa sh -c '[ $CUDA_VISIBLE_DEVICES = 0,1 ] && exec $TRAIN'"
    yield Script(family, "--gpus-per-task", gpus, 2, f"{TWO_PER_NODE} --gpus-per-task=1")
    per_gpu = "-N2 --gpus-per-node=1 --ntasks-per-gpu=1"
    yield Script(family, "--ntasks-per-gpu", f"{start} $TRAIN", 2, per_gpu)
    hint = f"SLURM_HINT=nomultithread {start} --via srun --hosts node01,node02 $TRAIN"
    yield Script(family, "SLURM_HINT", hint)
    hosts = "printf 'localhost\\nroot@node02 max_slots=1\\n' >hosts"
    text = f"{hosts}\nHYDRA_HOST_FILE=hosts PATH={LAB}/mpich5/bin:$PATH {start} $TRAIN"
    yield Script(family, "an MPI Operator's host file", text)
    instance = flux.instance(["node01", "node02"])["FLUX_URI"]
    yield Script(family, "flux batch", f"FLUX_URI={instance} {start} $TRAIN")


def scripts() -> Iterator[Script]:
    for family in (agents, containers, inherited_variables, addresses, platforms, launch):
        yield from family()


def attempt(lab: Cluster, script: Script) -> tuple[str, str]:
    """The outcome, and the job's output."""
    with scratch() as folder:
        jobs = {folder / "first": script.ranks, folder / "second": script.other_ranks}
        for job in jobs:
            job.mkdir()
        first, second = (
            f"{HERE}/launch_shapes_rank.py {job} {n} rankbind" for job, n in jobs.items()
        )
        env = {"SCRIPT": first, "TRAIN": f"{sys.executable} {first}"}
        env |= {"OTHER": f"{sys.executable} {second}", "PATH": f"{flux.install(folder)}:/usr/sbin"}
        status = _run(lab, script, folder, env)
        lab.down()  # a script may leave anything behind, and may damage a host
        lab.up()
        output = (folder / "output").read_text(errors="replace")
        if status == 0 and all(len(list(job.iterdir())) == n for job, n in jobs.items()):
            return RIGHT, output
        if script.cause and status is not None:
            if status and re.search(f"rankbind: error.*(?:{script.cause})", output):
                return REFUSED, output
            if re.search(f"rankbind: warning.*(?:{script.cause})", output):
                return WARNED, output
        return WRONG, f"{output}\nstatus: {status}"


def _run(lab: Cluster, script: Script, folder: Path, env: dict[str, str]) -> int | None:
    """The script's status; None if it is still running after `TIMEOUT`."""
    (folder / "job.sh").write_text(f"{PRELUDE}{script.text}\n")
    (folder / "output").touch()
    line = "bash job.sh >>output 2>&1; echo $? >status"
    if script.sbatch:
        submit = shell("sbatch", "-o", "/dev/null", *script.sbatch.split(), "--wrap", line)
        line = f"{submit} 2>>output && until [ -s status ]; do sleep 0.1; done"
    try:
        local.finish(lab.start("login", "bash", "-c", line, env=env, cwd=folder), timeout=TIMEOUT)
    except subprocess.TimeoutExpired:
        return None
    status = folder / "status"
    return int(status.read_text()) if status.exists() else None

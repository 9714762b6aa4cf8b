"""Agents in a command line or a script, what they are told, and the check of their own flags."""

import shlex
import sys

import pytest

from rankbind import RankbindError
from rankbind.base.options import Options
from rankbind.frameworks.agents import checks, recognise
from rankbind.startup import command_line, splits
from support import local
from support.machines import Gpu, regular
from support.steps import decided

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="planning needs Linux")
SECOND_TASK = {"SLURM_JOB_ID": "7", "SLURM_STEP_ID": "0", "SLURM_PROCID": "1", "SLURM_NODEID": "1"}
SECOND_TASK |= {"SLURM_STEP_NUM_TASKS": "2", "SLURM_STEP_NUM_NODES": "2", "SLURM_LOCALID": "0"}
WRAPPERS_OWN = {"RANKBIND_DEVICE_INDEX", "OMP_NUM_THREADS", "LOCAL_SIZE", "PL_TRAINER_DEVICES"}


@pytest.mark.parametrize(
    ("command", "name"),
    [
        ("/v/bin/torchrun train.py", "torchrun"),
        ("python3 -u -W ignore -X dev -m torch.distributed.run x", "torchrun"),
        ("python -um torch.distributed.launch x", "torchrun"),
        ("python3.11 -mtorch.distributed.run x", "torchrun"),
        ("python /v/bin/torchrun x", "torchrun"),
        ("env A=1 B=2 torchrun x", "torchrun"),
        ("uv run --python python3.12 torchrun x", "torchrun"),
        ("apptainer exec --nv -B /a:/b /images/flux.sif torchrun x", "torchrun"),
        ("timeout -s TERM 1h nice -n5 stdbuf -oL numactl -N 0 torchrun x", "torchrun"),
        ("""bash -c 'exec "$@"' - accelerate launch x""", "accelerate"),
        ("""bash -c 'L="torchrun --nnodes 2"; eval "$L x"'""", "torchrun"),
        ("bash -c 'go() { deepspeed $1; }; go x.py'", "deepspeed"),
        ("bash -c 'case $A in a) torchrun x;; esac'", "torchrun"),
        ("cp -r deepspeed t.py s0", None),
        ("uv run --unheard-of deepspeed python x.py", None),
        ("bash -c 'mkdir -p logs/torchrun ckpt; python t.py'", None),
        ("bash -c 'ls > torchrun x; A=(torchrun x)'", None),
        ("bash -c 'case $A in\n torchrun | ds) ls;;\n (deepspeed) ls;; esac'", None),
        ("bash -c '[[ -n $A && torchrun == $A ]]; command -v torchrun; torchrun --help'", None),
        ("bash -c 'if false; then torchrun x; fi; python x'", None),
        ("conda run -n deepspeed accelerate launch x", "accelerate"),
        ("nsys profile -o out deepspeed train.py", "deepspeed"),
        ("ds train.py", "deepspeed"),
        ("bash -c 'cd /a && source env.sh; A=1 exec torchrun x | tee log'", "torchrun"),
        ("bash -eo pipefail -lc 'accelerate launch \\\n x'", "accelerate"),
        ("singularity exec i.sif bash -c '$CONDA; python -m torch.distributed.run x'", "torchrun"),
        ("python -m accelerate.commands.accelerate_cli launch x", "accelerate"),
        ("bash -c 'cat <<E\nit\"s\nE\ntorchrun x; echo \"'", "torchrun"),
        ("apptainer exec /images/deepspeed torchrun x.py", "torchrun"),
        ("apptainer exec /images/deepspeed bash job x.py", None),
        ("./train --dist-backend torchrun --epochs 3", None),
        ("bash -c 'cat <<-E >&2\nUsage:\n torchrun x\n\tE\n./train'", None),
        ("accelerate env", None),
        ("python train.py torchrun x", None),
        ("python -c 'import torchrun' torchrun x", None),
        ("conda run -n deepspeed python train.py", None),
        ("./train --strategy deepspeed --config c.py", None),
        ("srun torchrun x", None),
        ("rankbind run torchrun x", None),
        ("bash -c 'which torchrun; echo torchrun x; python x  # torchrun x'", None),
        ("bash -c 'conda activate deepspeed; python train.py'", None),
        ("bash -c 'srun torchrun x'", None),
    ],
)  # fmt: skip
def test_agents_are_found_behind_wrappers_and_nowhere_else(command, name):
    agent = recognise.in_command(shlex.split(command), {})
    assert (agent and agent.stated.name) == name


def test_the_scripts_flags_are_not_the_agents():
    words = shlex.split("torchrun --node-rank 1 --no-python train --standalone --nnodes 3")
    assert recognise.in_command(words, {}).flags == {"node_rank": "1", "no_python": ""}


@pytest.fixture
def told(tree, tmp_path, monkeypatch):
    """The spec of the second of two nodes with four GPUs, or of a lone one."""
    root = tree(regular(1, 2, 4, gpus=[Gpu("nvidia", n // 2) for n in range(4)]))
    for name in ("torchrun", "uv", "llamafactory-cli", "accelerate", "deepspeed", "bash"):
        (tmp_path / name).touch(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))

    def spec(line, nodes=2, environ=None, **options):
        environ = {
            "HF_HOME": str(tmp_path),
            **(SECOND_TASK if nodes > 1 else {}),
            **(environ or {}),
        }
        environ = {name: value for name, value in environ.items() if value is not None}
        chosen = Options(**options)
        command = command_line.read(shlex.split(line), chosen, environ)
        seen, decision = decided(root, environ, chosen, command, nodes - 1, nodes)
        me = decision.specs[0].placed.me
        spec.warnings = splits.examine(seen, me, chosen)
        spec.is_checked_later = splits.needs_check(seen._replace(doubts=spec.warnings), me, chosen)
        return decision.specs[0]

    return spec


def pet(spec):
    names = ("NNODES", "NODE_RANK", "MASTER_ADDR", "MASTER_PORT")
    return [spec.variables.get(f"PET_{name}") for name in names]


@pytest.mark.parametrize(
    ("line", "options"),
    [
        ("torchrun --rdzv-backend static x", {}),
        ("uv run torchrun x", {}),
        ("bash -c 'torchrun x'", {}),
        ("bash -c 'python prepare.py && torchrun x'", {"agent": True}),
    ],
)
def test_torchrun_is_told_its_node_and_its_workers_inherit_no_ranks_values(told, line, options):
    spec = told(line, **options)
    assert pet(spec) == ["2", "1", "node01", "23456"]
    assert WRAPPERS_OWN.isdisjoint(spec.variables)


def test_a_shell_around_the_agent_can_still_fill_in_its_flags(told):
    variables = told("bash -c 'torchrun --nnodes $WORLD_SIZE --node_rank $RANK x'").variables
    assert [variables[name] for name in ("WORLD_SIZE", "NNODES", "RANK")] == ["2", "2", "1"]


def test_the_users_own_world_size_stays_for_that_shell(told):
    line = "bash -c 'accelerate launch --num_processes $WORLD_SIZE x'"
    assert told(line, environ={"WORLD_SIZE": "8"}).variables.get("WORLD_SIZE", "8") == "8"


@pytest.mark.parametrize(
    ("line", "options", "is_checked_later"),
    [
        ("llamafactory-cli train x", {"agent": True}, True),
        ("bash -c 'torchrun $FLAGS x'", {}, True),
        ("bash -c 'torchrun --standalone prepare.py && torchrun x'", {}, False),
    ],
)
def test_a_torchrun_that_may_stand_alone_gets_a_range(told, line, options, is_checked_later):
    spec = told(line, **options)
    assert pet(spec) == ["1:2", "1", "node01", "23456"]
    assert WRAPPERS_OWN.isdisjoint(spec.variables)
    assert told.is_checked_later == is_checked_later


@pytest.mark.parametrize(
    "line",
    [
        "torchrun --nnodes 1 x",
        "torchrun --nnode=1 x",
        "uv run torchrun --standal x",
        "accelerate launch --num_machines 1 x",
        "deepspeed --num_nodes 1 x.py",
    ],
)
def test_an_agent_for_one_node_is_refused_unless_the_copies_are_independent(told, line):
    with pytest.raises(RankbindError, match=r"\[split-job\].*slurm started 2 copies"):
        told(line)
    spec = told(line, meet="off")
    assert (pet(spec), spec.argv) == ([None] * 4, tuple(line.split()))


def test_torchrun_may_stand_alone_by_its_variable(told):
    with pytest.raises(RankbindError, match="torchrun with PET_STANDALONE runs on one node"):
        told("torchrun x", environ={"PET_STANDALONE": "1"})


def test_a_lone_torchrun_of_several_nodes_keeps_its_own_port(told):
    assert pet(told("torchrun --nnodes 2 --node_rank 1 --master_addr a x", nodes=1)) == [None] * 4


@pytest.fixture
def told_script(told, tmp_path):
    def spec(script):
        (tmp_path / "job.sh").write_text(script)
        (tmp_path / "inner.sh").write_text("torchrun \\\n  --standalone x")
        return told(f"bash {tmp_path}/job.sh")

    return spec


@pytest.mark.parametrize(
    ("script", "nnodes"),
    [
        ("torchrun x", "2"),
        ("if [ $N = 1 ]; then torchrun --standalone x; else torchrun x; fi", "1:2"),
        ("# torchrun --standalone x\npython x", "1:2"),
        ("accelerate launch --config_file $FILE --machine_rank $N x", "2"),
        ("accelerate launch $FLAGS x", "1:2"),
        pytest.param("echo $((1<<n))\n" * 1500 + "torchrun x", "2", id="shifts"),
        pytest.param("echo " + "$(" * 5000, "1:2", id="too deep"),
        ("again() { again; again; }; again", "1:2"),
        ('FLAGS=(\n--standalone # it\'s\n)\ntorchrun "${FLAGS[@]}" x', "1:2"),
        ("if [ $ONE ]; then torchrun --standalone x; else python x; fi", None),
        ("torchrun --standalone prepare.py\ntorchrun train.py", "1:2"),
        pytest.param("A=x\n" + "A=$A$A\n" * 60, "1:2", id="doubling"),
        ("# see inner.sh\necho inner.sh\npython x && sbatch inner.sh", "1:2"),
        ("cat <<'END'\ntorchrun --standalone x\nEND\npython x\n\0\xff'", "1:2"),
    ],
)
def test_a_script_stays_a_rank_and_what_it_may_start_is_told_too(told_script, script, nnodes):
    spec = told_script(script)
    assert (spec.variables["RANK"], pet(spec)[0]) == ("1", nnodes)


@pytest.mark.parametrize(
    "script",
    [
        'LAUNCHER="python -m torch.distributed.run --standalone"\n$LAUNCHER x',
        ". $HF_HOME/inner.sh",
        "python prepare.py\r\naccelerate launch x\r\n",
        "deepspeed x.py 2>&1 | tee log",
        "torchrun --nnodes=1 x",
        "torchrun --standalone train.py\npython upload.py",
        "torchrun --rdzv-backend c10d --rdzv-endpoint localhost:29400 x",
    ],
)
def test_a_script_whose_agent_stays_on_its_node_is_warned_of_and_checked(told, told_script, script):
    told_script(script)
    (warning,) = told.warnings
    assert (warning.code, told.is_checked_later) == ("split-job", True)
    assert "slurm started 2 copies" in warning.evidence


def test_a_script_is_read_behind_the_shells_flags_whatever_its_name(told, tmp_path):
    (tmp_path / "job.slurm").write_text("torchrun --rdzv-backend c10d x")
    spec = told(f"bash -x -o pipefail {tmp_path}/job.slurm")
    assert spec.variables["PET_RDZV_ENDPOINT"] == "node01:23456"


def test_a_text_that_may_run_python_instead_of_its_agent_stays_a_rank(told):
    spec = told("bash -c 'if [ -z $RANK ]; then torchrun x; else python x; fi'")
    assert (spec.variables["LOCAL_RANK"], pet(spec)[0]) == ("0", "2")
    assert told.is_checked_later


def test_per_node_before_a_script_with_an_agent_needs_the_users_word(told, tmp_path):
    (tmp_path / "job.sh").write_text("torchrun x")
    told(f"bash {tmp_path}/job.sh", per_node=2)
    assert "--per-node starts it 2 times" in told.warnings[0].evidence
    assert told.is_checked_later
    spec = told(f"bash {tmp_path}/job.sh", per_node=2, agent=True)
    assert (spec.variables["PET_NPROC_PER_NODE"], pet(spec)[0]) == ("2", "2")


def test_each_agent_in_a_shells_text_is_told(told):
    spec = told("bash -c 'accelerate launch a && accelerate launch --cpu b; torchrun c'")
    first, second = spec.argv[2].split("&&")
    assert ("--machine_rank=1" in first, "--machine_rank=1" in second) == (True, True)
    assert ("--multi_gpu" in first, "--multi_gpu" in second) == (True, False)
    assert (second.endswith("--cpu b; torchrun c"), pet(spec)[1]) == (True, "1")


def test_deepspeed_takes_no_include_beside_its_node_count(told):
    spec = told("deepspeed --num_nodes 2 x.py", environ={"CUDA_VISIBLE_DEVICES": "0,1"})
    assert not any(word.startswith("--include") for word in spec.argv)
    assert spec.attachment == "node0 slots=2\nnode1 slots=2\n"
    with pytest.raises(RankbindError, match="would replace CUDA_VISIBLE_DEVICES"):
        told("deepspeed --num_nodes 2 x.py", environ={"CUDA_VISIBLE_DEVICES": "2,3"})


def test_accelerate_with_deepspeed_gets_the_launcher_that_makes_one_world(told):
    argv = told("accelerate launch --use_deepspeed x").argv
    assert {"--deepspeed_multinode_launcher=standard", "--num_processes=8"} <= set(argv)
    assert "--multi_gpu" not in argv


def test_flags_are_put_into_a_shells_text(told):
    text = told("""bash -c 'echo "a  b"; accelerate launch x > log'""").argv[2]
    assert text.startswith('echo "a  b"; accelerate launch --main_process_port=23456 ')
    assert text.endswith(" --multi_gpu x > log")


@pytest.mark.parametrize("text", ["$CMD", 'cd /; eval "${CMD}"', "bash -c '$CMD'; $CMD"])
def test_an_agent_in_an_exported_variable_is_told_there(told, text):
    spec = told(shlex.join(["bash", "-c", text]), environ={"CMD": "accelerate launch x --lr 1"})
    assert spec.argv[2] == text
    assert spec.variables["CMD"].count("--machine_rank=1") == 1
    assert spec.variables["CMD"].endswith(" --multi_gpu x --lr 1")


@pytest.mark.parametrize(
    "text",
    [
        '"accelerate" "launch" x',
        'L="accelerate launch"; $L x',
        """L='accelerate launch'; ALL="$L x"; bash -c "$ALL" """,
        """bash -c "cd /; accelerate 'launch' x" """,
    ],
)
def test_a_real_shell_hands_our_flags_to_the_agent(told, tmp_path, text):
    argv = told(shlex.join(["bash", "-c", text])).argv
    (tmp_path / "bash").unlink()
    (tmp_path / "accelerate").write_text('#!/bin/sh\nprintf "%s\\n" "$@"')
    got = local.run(*argv, env={"PATH": f"{tmp_path}:/usr/bin:/bin"}).stdout.splitlines()
    assert (got[0], got[-2:], "--machine_rank=1" in got) == ("launch", ["--multi_gpu", "x"], True)


def test_a_wrapper_script_that_runs_its_arguments_is_seen_through(told, tmp_path):
    (tmp_path / "select_gpu").write_text('#!/bin/bash\nexport A=1\nexec "$@"')
    (tmp_path / "select_gpu").chmod(0o755)
    argv = told(f"{tmp_path}/select_gpu accelerate launch x").argv
    assert (argv[1:3], "--machine_rank=1" in argv) == (("accelerate", "launch"), True)


@pytest.mark.parametrize("variable", ["HF_HOME", "XDG_CACHE_HOME"])
def test_accelerates_default_configuration_keeps_its_mode_and_its_count_a_node(
    told, tmp_path, variable
):
    home = tmp_path / "cache" / ("huggingface" if variable == "XDG_CACHE_HOME" else "")
    (home / "accelerate").mkdir(parents=True)
    (home / "accelerate/default_config.yaml").write_text(
        "distributed_type: FSDP\nnum_machines: 1\nnum_processes: 3\n"
    )
    argv = told(
        "accelerate launch x", environ={"HF_HOME": None, variable: f"{tmp_path}/cache"}
    ).argv
    assert "--multi_gpu" not in argv
    assert "--num_processes=6" in argv


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("c.yaml", "num_processes: 3\nfsdp_config:\n  num_processes: 9\n"),
        ("c.yaml", "\ufeff---\r\n{num_machines: 1, num_processes: '3'}  # a node\r\n"),
        ("c.yaml", "gpus: &gpus 3\nnum_processes: *gpus"),
        ("c.json", '{\t"num_processes": 3, "main_process_ip": null}'),
    ],
)
def test_accelerates_configuration_as_people_write_it(told, tmp_path, name, text):
    (tmp_path / name).write_bytes(text.encode())
    assert "--num_processes=6" in told(f"accelerate launch --config_file {tmp_path / name} x").argv


@pytest.mark.parametrize(
    ("text", "cause"),
    [("a: [", "is malformed"), ("- a", "holds no"), ("distributed_type: NO", "would train alone")],
)
def test_a_configuration_that_cannot_work_is_named(told, tmp_path, text, cause):
    (tmp_path / "c.yaml").write_text(text)
    with pytest.raises(RankbindError, match=cause):
        told(f"accelerate launch --config_file {tmp_path}/c.yaml x")


def test_without_pyyaml_only_a_count_that_is_needed_is_asked_for(told, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "yaml", None)
    (tmp_path / "c.yaml").write_text("num_processes: 3")
    line = f"accelerate launch --config_file {tmp_path}/c.yaml x"
    assert "--main_process_port=23456" in told(line, nodes=1).argv
    assert "--num_processes=6" in told(line, per_node=3).argv
    with pytest.raises(RankbindError, match="PyYAML is not installed"):
        told(line)


def test_deepspeed_keeps_the_jobs_gpus(told):
    mask = {"CUDA_VISIBLE_DEVICES": "2,3"}
    across = told("deepspeed x.py", environ=mask)
    assert "--include=node0:2,3@node1:2,3" in across.argv
    assert across.attachment == "node0 slots=4\nnode1 slots=4\n"
    alone = told("deepspeed x.py", nodes=1, environ=mask, per_node=1)
    assert alone.variables["CUDA_VISIBLE_DEVICES"] == "2"
    chosen = told("deepspeed --include localhost:1 x.py", nodes=1, per_node=1)
    assert not any("--num_gpus" in word for word in (*alone.argv, *chosen.argv))
    assert "--num_gpus=2" in told("deepspeed x.py", nodes=1, per_node=2).argv
    with pytest.raises(RankbindError, match="--include=localhost:1 needs a host file"):
        told("deepspeed --include localhost:1 x.py")


def check(*lines, ranks=(2, 2), machines="ab"):
    stated = [recognise.in_command(shlex.split(line), {"HF_HOME": "/"}).stated for line in lines]
    checks.check(
        [
            checks.AgentNode(f"node0{n + 1}", machines[n], ranks[n], stated[n % len(stated)])
            for n in range(2)
        ]
    )


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        (["torchrun --node_rank 0 x"], "node rank 0 on both node01 and node02"),
        (["accelerate launch --machine_rank 0 x"], "node rank 0 on both"),
        (["torchrun --node_rank 1 x", "torchrun --node_rank 2 x"], "node rank 2 on node02, of 2"),
        (["torchrun --nnodes 3 x"], "would wait for 3 nodes"),
        (["torchrun --rdzv_endpoint 127.0.1.1:29502 x"], "at 127.0.1.1, a loopback"),
        (["torchrun --master-addr localhost x"], "at localhost, a loopback"),
        (["torchrun --master-addr node01 x", "torchrun --master-addr node02 x"], "its own host"),
        (["torchrun --master-addr node02 x"], "node 0 at node02, but that is on node01"),
    ],
)
def test_flags_that_could_never_form_one_job_are_refused(lines, cause):
    with pytest.raises(RankbindError, match=cause):
        check(*lines)


@pytest.mark.parametrize("agent", ["accelerate launch", "deepspeed"])
def test_uneven_nodes_are_refused_only_for_agents_that_cannot_run_them(agent):
    check("torchrun x", ranks=(2, 1))
    with pytest.raises(RankbindError, match="cannot run uneven nodes"):
        check(f"{agent} x.py", ranks=(2, 1))


def test_unusual_flags_that_work_are_left_alone():
    check("torchrun --rdzv-backend c10d --rdzv-endpoint node02 --node_rank 0 x")
    check("torchrun --node_rank $OWN --master_addr node02 x")
    check("torchrun --node_rank $SLURM_NODEID --nnodes=$N x")
    check(*(f"torchrun --node_rank {n} --master_addr node02 x" for n in (1, 0)))
    check("torchrun --master_addr localhost x", machines="aa")
    check(*(f"torchrun --rdzv_endpoint {host} x" for host in ("localhost", "node01")))
    with pytest.raises(RankbindError):
        check("torchrun --master_addr localhost x")

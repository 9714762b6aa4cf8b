"""torchrun's flags become ours, or are refused by name."""

import shlex

import pytest

from rankbind.base.errors import UsageError
from rankbind.cli import commands, torchrun
from support import local
from support.local import rankbind, refused, succeeded


def translated(line, **environ):
    flags, operands = commands.parse("run", [*shlex.split(line), "train.py", "--tee", "-m"])
    torchrun.reconcile(flags, environ)
    assert operands == ["train.py", "--tee", "-m"]
    return " ".join(f"{name}={value}" for name, value in sorted(flags.items()))


@pytest.mark.parametrize(
    ("line", "ours"),
    [
        ("--nproc_per_node=2 --nnodes 2:2", "nnodes=2 per-node=2"),
        ("--nproc auto --nnode=1 --master_p 1234", "master-port=1234 nnodes=1 per-node=auto"),
        ("--nproc-per-node xpu", "device=xpu per-node=gpu"),
        ("-m -r3 -t 0:1,1:2", "module=1 redirects=3 tee=0:1,1:2"),
        ("--numa_binding core-complex", "policy=core-complex"),
        ("--standalone --rdzv_endpoint a:1 --master_port 2 --node_rank 3", "standalone=1"),
        ("--nproc_per_node 2 --master_port 0", "per-node=2"),
        ("--run-path --no-python", ""),
        ("--exit_barrier_timeout 0.5 --log_line '${rank} '", "log-line-prefix-template=${rank} "),
        ("--rdzv_backend c10d --rdzv_endpoint a:1 --node_rank 0", "rdzv-endpoint=a:1"),
        (
            "--rdzv_backend static --rdzv_endpoint a:1 --node_rank 1",
            "node-rank=1 rdzv-endpoint=a:1",
        ),
        ("--rdzv-conf 'join_timeout=900, is_host=1,timeout=60'", "timeout=900"),
        ("--timeout 5 --rdzv-conf timeout=60", "timeout=5"),
        ("--rdzv-endpoint= --local-ranks-filter '' --rdzv-conf=", ""),
        ("--use_env --monitor-interval 5 --start_method spawn --local_addr a", ""),
        ("--signals-to-handle SIGTERM,SIGUSR1 --event-log-handler null --logs-specs default", ""),
    ],
)
def test_translation(line, ours):
    assert translated(line) == ours


def test_torchruns_shutdown_variable_counts_only_where_we_replace_it():
    variable = {"TORCH_ELASTIC_SHUTDOWN_TIMEOUT": "90"}
    assert translated("--nproc 2", **variable) == "per-node=2 shutdown-timeout=90"
    assert translated("--nproc 2", **variable, RANKBIND_SHUTDOWN_TIMEOUT="5") == "per-node=2"
    assert translated("--per-node 2", **variable) == "per-node=2"


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("--nnodes 1:4", "--nnodes=1:4: .* not elastic .* torchrun .* -m rankbind run"),
        ("--nnodes 4:1", "expected a number of nodes"),
        ("--nproc_per_node two", "--nproc_per_node=two: expected a number"),
        ("--nproc_per_node --standalone", "--nproc_per_node needs a value"),
        ("--rdzv-backend etcd-v2", "--rdzv-backend=etcd-v2: .* keep torchrun"),
        ("--rdzv-conf store_type=file", "over TCP only"),
        ("--rdzv-conf timeout", "expected KEY=VALUE"),
        ("--rdzv-conf timeout=soon", "--rdzv-conf=timeout=soon: expected a time"),
        ("--numa-binding sockets", "did you mean socket"),
        ("--logs_specs mine", "--logs_specs=mine: .* plugins"),
        ("--duplicate-stderr-filters Error", "grep"),
        ("--print_completion zsh", "torchrun's command line.*rankbind completion"),
        ("--exit-barrier-timeout soon", "expected a time"),
        ("--run-path=1", "takes no value"),
        ("--rdzv x", "unknown option"),
    ],
)
def test_refusal(line, words):
    with pytest.raises(UsageError, match=words):
        translated(line)


def test_the_command_takes_and_refuses_them():
    line = [
        "--nproc=2",
        "--rdzv-backend=c10d",
        "--role=a",
        "sh",
        "-c",
        "echo $ROLE_NAME$WORLD_SIZE",
    ]
    assert succeeded(rankbind("run", "--nnodes=1:1", *line)).stdout.split() == ["a2", "a2"]
    refused(rankbind("run", "--nnodes=1:4", "true"), 2, "elastic")


SHOW = ["--no-python", "sh", "-c", "echo $RANK/$WORLD_SIZE"]


def test_an_exported_world_size_is_for_the_workers():
    result = rankbind("run", "--nproc_per_node=2", *SHOW, env={"WORLD_SIZE": 4})
    assert sorted(succeeded(result).stdout.split()) == ["0/2", "1/2"]


def test_the_first_node_needs_no_number():
    line = ["--nnodes=2", "--nproc_per_node=1", "--master_addr=127.0.0.1"]
    line += [f"--master_port={local.free_port()}"]
    with local.running(local.start(local.RANKBIND, "run", *line, *SHOW)):
        assert succeeded(rankbind("run", *line, "--node_rank=1", *SHOW)).stdout == "1/2\n"


@pytest.mark.parametrize("flag", ["--nproc_per_node=1", "--run-path"])
def test_a_script_needs_no_ending(tmp_path, flag):
    (tmp_path / "train").write_text("print(6 * 7)")
    assert succeeded(rankbind("run", flag, "train", cwd=tmp_path)).stdout == "42\n"

"""Help, completion, agents' arguments, launch commands and `bench`."""

import json
import shlex
import sys

import pytest

from rankbind import __version__
from rankbind.cli.commands import COMMANDS
from rankbind.diagnose import bench
from rankbind.findings import catalogue
from rankbind.process import agents
from support import local
from support.local import program, rankbind, records, refused, succeeded
from support.needs import need_programs


@pytest.mark.parametrize("name", COMMANDS)
def test_help_has_an_example_and_every_option(name):
    text = succeeded(rankbind(name, "--help")).stdout
    assert COMMANDS[name].example in text
    assert all(f"--{option}" in text for option in COMMANDS[name].options)
    assert max(map(len, text.splitlines())) <= 80


def test_version_and_module():
    result = local.run(sys.executable, "-m", "rankbind", "--version")
    assert result.stdout == f"rankbind {__version__}\n"


@pytest.mark.parametrize(
    ("typed", "offered"), [("pl", "plan"), ("run --pol", "--policy"), ("run --bind f", "force")]
)
def test_completion(typed, offered):
    need_programs("bash", "fish", "zsh")
    line = f"COMP_WORDS=(rankbind {typed}); COMP_CWORD={len(typed.split())}"
    script = f'eval "$(rankbind completion bash)"; {line}; _rankbind; echo "${{COMPREPLY[@]}}"'
    assert local.run("bash", "-c", script).stdout.split() == [offered]
    script = f"rankbind completion fish | source; complete -C 'rankbind {typed}'"
    assert offered in local.run("fish", "--no-config", "-c", script).stdout.split()


def test_zsh_loads_the_completion(tmp_path):
    need_programs("zsh")
    script = 'eval "$(rankbind completion zsh)"; echo $_comps[rankbind]'
    assert "_rankbind" in local.run("zsh", "-fc", script, env={"HOME": tmp_path}).stdout


@pytest.mark.parametrize(
    ("command", "name", "own_rendezvous"),
    [
        ("torchrun --nproc-per-node 2 train.py --standalone", "torchrun", False),
        ("/v/bin/torchrun --standalone train.py", "torchrun", True),
        ("python3 -u -m torch.distributed.run --nnodes 2 --rdzv_endpoint a:1 x", "torchrun", True),
        ("accelerate launch --multi_gpu --machine_rank=1 train.py", "accelerate", True),
        ("deepspeed --num_gpus 2 train.py --hostfile x", "deepspeed", False),
        ("accelerate env", None, None),
        ("python train.py torchrun", None, None),
    ],
)
def test_agents_are_recognised(command, name, own_rendezvous):
    agent = agents.recognise(command.split())
    assert (agent and agent.name, agent and agent.has_own_rendezvous({})) == (name, own_rendezvous)


def test_launch_on_one_host_needs_no_engine(tmp_path):
    succeeded(
        rankbind("launch", "--hosts", "localhost:2", *program("probe", tmp_path, "connect", ":"))
    )
    assert [(rank["env"]["RANK"], rank["argv"][1]) for rank in records(tmp_path)] == [
        ("0", ":"),
        ("1", ":"),
    ]


@pytest.mark.parametrize(
    ("via", "flags"),
    [
        ("srun", "--ntasks=4 --nodes=2 --ntasks-per-node=2 --nodelist=a,b"),
        ("openmpi", "-n 4 --host a:2,b:2 --map-by ppr:2:node --bind-to none"),
        ("mpich", "-n 4 -hosts a,b -ppn 2 -genvall"),
        ("intel", "-genv I_MPI_PIN=off"),
    ],
)
def test_dry_run_speaks_the_dialect_and_shows_no_secret(via, flags):
    arguments = ["train.py", "a b", "it's", "$HOME"]
    options = ["--dry-run", "--via", via, "--hosts", "a,b", "--per-node", 2, "--token", "s3cret"]
    printed = succeeded(rankbind("launch", *options, *arguments, env={"API_KEY": "s3cret"})).stdout
    assert flags in printed
    assert "s3cret" not in printed
    assert shlex.split(printed)[-4:] == arguments


@pytest.mark.parametrize("hosts", ["-oProxyCommand=x", "a;id", "a,$(id)", "n[1-999999999]", ","])
def test_a_host_name_cannot_become_an_option_or_a_command(hosts):
    refused(
        rankbind("launch", "--dry-run", "--via", "openmpi", f"--hosts={hosts}", "true"),
        2,
        "--hosts",
    )


def test_a_thousand_alike_nodes_are_one_finding():
    findings = [
        catalogue.Finding("one-core", "evidence", "fix", (f"n{n:04}",)) for n in range(1000)
    ]
    (folded,) = catalogue.fold(findings)
    assert folded.message.startswith("n[0000-0999]: evidence.")


def paired(launched, bound):
    sides = ((bench.LAUNCHED, launched), (bench.BOUND, bound))
    return bench.compare(
        [bench.Run(side, n, value) for side, values in sides for n, value in enumerate(values)]
    )


def test_the_interval_is_students():
    result = paired([10, 20, 30, None], [11, 22, 33, 99])  # differences 1, 2, 3
    assert (result.pairs, result.difference, result.measurable) == (3, 2, False)
    assert result.high - 2 == pytest.approx(4.303 / 3**0.5)
    assert paired([10, 20, 30], [12, 22.1, 31.9]).measurable
    assert result.is_rough
    assert not paired([100, 200, 300], [101, 199, 300]).is_rough
    assert paired([1, None], [1, 1]) is None


def benched(script, *flags):
    arguments = ["--json", "--runs", 3, "--per-node", 1, "--metric", r"(\S+) units", *flags]
    result = rankbind("bench", *arguments, "--", "sh", "-c", script)
    return result.returncode, json.loads(result.stdout)


def test_bench_alternates_and_finds_a_real_difference():
    status, report = benched('echo "${OMP_NUM_THREADS:-1},000 units"', "--threads", 3)
    assert [run["value"] for run in report["runs"]] == [1000, 3000, 3000, 1000, 1000, 3000]
    assert (status, report["verdict"], report["comparison"]["difference"]) == (
        0,
        "higher when bound",
        2000,
    )


def test_bench_says_when_there_is_no_difference():
    assert benched("echo 5 units")[1]["verdict"] == "no measurable difference"


def test_a_failed_run_is_reported_and_not_averaged(tmp_path):
    status, report = benched(
        f"mkdir {tmp_path}/once && echo 99 units && echo broke && exit 9; echo 5 units"
    )
    assert (status, report["comparison"]["pairs"], report["comparison"]["launched"]) == (1, 2, 5)
    assert report["runs"][0]["failure"] == "exit status 9: broke"
    assert benched("true")[0] == 3
    refused(rankbind("bench", "--metric", "(", "true"), 2, "not a regular expression")


def test_bench_varies_the_prefix_inside_a_launchers_command():
    commands = bench.variants(["mpirun", "-n", "2", "python", "t.py"], ["rankbind"], {})
    assert (
        " ".join(commands[bench.LAUNCHED]) == "mpirun -n 2 rankbind run --bind=off -- python t.py"
    )
    commands = bench.variants(["srun", "/v/rankbind", "run", "t.py", "--bind"], ["rankbind"], {})
    assert " ".join(commands[bench.BOUND]) == "srun /v/rankbind run --bind=auto t.py --bind"

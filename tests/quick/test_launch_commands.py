"""The commands that `launch` builds."""

import os
import shlex
import sys

import pytest

from rankbind.cli.commands import COMMANDS, parse
from rankbind.flags import OPTIONS, RUN
from rankbind.launch.dialects import DIALECTS
from rankbind.launch.start import culprits_status
from rankbind.launchers import rows
from support import flux
from support.local import program, rankbind, records, refused, run, succeeded
from support.needs import PROJECT


def dry_run(*flags, **keywords):
    return succeeded(rankbind("launch", "--dry-run", *flags, "true", **keywords)).stdout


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
        ("pals", "-n 4 --ppn 2 --hosts a,b --cpu-bind none --no-transfer"),
        ("flux", "run --nodes=2 --exclusive --tasks-per-node=2 --requires=host:a,b"),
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


@pytest.mark.parametrize("name", DIALECTS)
def test_an_engine_has_its_launchers_names(name):
    row = rows.find(name)
    assert row in rows.LAUNCHERS
    assert len({dry_run("--via", via, "--hosts=a,b") for via in [name, *row.aliases.split()]}) == 1


@pytest.mark.parametrize("name", [name for name in OPTIONS["as"].choices if name != "numactl"])
def test_a_plan_as_flags_is_in_an_engines_own_dialect(name):
    flags = ["--machine", PROJECT / "examples/lumi.json", "--as", name]
    assert name in DIALECTS
    assert "numactl" not in succeeded(rankbind("plan", *flags)).stdout


def test_every_option_of_run_is_passed_on():
    values = {"N": "2", "TIME": "5", "LIST": "0", "CPUS": "0", "STREAMS": "3", "PORT": "2000"}
    values |= {"LOW-HIGH": "2000-3000", "": "1"}
    given = {
        name: OPTIONS[name].choices[0]
        if OPTIONS[name].choices
        else values.get(OPTIONS[name].value, "x")
        for name in COMMANDS["launch"].options
        if name in RUN and name != "token"
    }
    flags = [f"--{name}={value}" for name, value in given.items()]
    words = shlex.split(dry_run("--via=mpich", "--hosts=a,b", *flags))
    assert parse("run", words[words.index("run") + 1 :]) == (given, ["true"])


@pytest.mark.parametrize("flags", [["--agent"], ["--per-node=auto"], ["--agent", "--per-node=4"]])
def test_one_process_per_host_where_the_host_counts_its_ranks(flags):
    assert "-n 2 -hosts a,b -ppn 1" in dry_run("--via=mpich", "--hosts=a:4,b:4", *flags)


def test_python_m_does_not_look_in_the_working_directory_again(tmp_path):
    command = [sys.executable, "-m", "rankbind", "launch", "--dry-run", *program("probe", tmp_path)]
    words = shlex.split(succeeded(run(*command)).stdout)
    for module in ("signal", "rankbind"):
        (tmp_path / f"{module}.py").write_text("raise SystemExit('the working directory')")
    succeeded(run(*words, cwd=tmp_path))
    assert len(records(tmp_path)) == 1


def test_pals_is_known_by_its_banner_in_a_pbs_job(tmp_path):
    (tmp_path / "mpiexec").write_text("#!/bin/sh\necho mpiexec version 1.8.0 revision 0\n")
    (tmp_path / "mpiexec").chmod(0o755)
    (tmp_path / "nodes").write_text("x1.cm\nx2.cm\n")
    env = {"PATH": tmp_path, "PBS_JOBID": "1.pbs", "PBS_NODEFILE": tmp_path / "nodes"}
    printed = dry_run("--per-node=4", env=env)
    assert printed.startswith(f"{tmp_path}/mpiexec -n 8 --ppn 4 --hosts x1.cm,x2.cm ")


@pytest.mark.parametrize("more", [{"STAND_IN_OWNER": os.getuid() + 1}, {"FLUX_TASK_RANK": 0}])
def test_a_flux_instance_that_is_not_the_jobs_own_gives_no_hosts(tmp_path, more):
    env = {**flux.instance(["a", "b"]), "PATH": flux.install(tmp_path)}
    assert "--requires=host:a,b" in dry_run(env=env)
    assert "--launcher=none" in dry_run(env=env | more)


def test_open_mpi_passes_on_what_holds_for_the_whole_job():
    travel = {"XDG_CACHE_HOME", "XDG_CONFIG_HOME", "PBS_JOBID", "PBS_O_WORKDIR", "PMID_LIST"}
    stay = {"XDG_RUNTIME_DIR", "XDG_SESSION_ID", "PBS_NODENUM", "PMI_RANK", "SSH_AUTH_SOCK"}
    printed = dry_run("--via=openmpi", "--hosts=a,b", env=dict.fromkeys(travel | stay, "1"))
    assert set(printed.split()) & (travel | stay) == travel


def test_what_is_dropped_is_said(tmp_path):
    (tmp_path / "hosts").write_text("me@a:2 binding=user:0,1\nb:2\n")
    flags = ["--dry-run", "--via=srun", "--hostfile", tmp_path / "hosts"]
    result = succeeded(rankbind("launch", *flags, "true", env={"SLURM_HINT": "nomultithread"}))
    assert result.stdout.startswith("env --unset=SLURM_HINT ")
    for text in ("binding= has no effect", "SLURM_HINT=nomultithread", "users and ports"):
        assert text in result.stderr


@pytest.mark.parametrize(
    ("flags", "hosts", "cause"),
    [
        (
            "--via=mpich --per-node=4",
            "a max_slots=2\nb",
            "a would run 4 ranks, but its max_slots is 2",
        ),
        ("--via=mpich --per-node=4096", "n[1-4000]", "the limit is 16,000,000"),
        ("--via=mpich", "localhost:4096\n127.0.0.1:4096\nb", "its limit is 4096"),
        ("--via=mpich", "a port=2222\nb", "~/.ssh/config"),
        ("--via=pals", "a:2\nb:1", "add --per-node N"),
        ("--via=flux", "a:2\nb:1", "add --per-node N"),
        ("--via=srun --engine-args='unclosed", "a\nb", "no closing quotation"),
        ("--via=opnmpi", "a\nb", "use openmpi"),
    ],
)
def test_a_job_that_cannot_be_started_as_asked_is_refused(tmp_path, flags, hosts, cause):
    (tmp_path / "hosts").write_text(hosts)
    words = ["launch", "--dry-run", "--hostfile", tmp_path / "hosts", *flags.split(), "true"]
    refused(rankbind(*words), 2, cause)


def test_a_default_host_file_that_is_missing_is_named(tmp_path):
    result = rankbind("launch", "true", env={"HYDRA_HOST_FILE": tmp_path / "none"})
    refused(result, 2, "HYDRA_HOST_FILE", "cannot read")


@pytest.mark.parametrize(
    ("endings", "srun", "status"),
    [
        (["Exited with exit code 7", "Terminated"], 143, 7),
        (["Exited with exit code 1", "Exited with exit code 7", "Killed"], 137, 7),
        (["Segmentation fault (core dumped)", "Exited with exit code 143"], 143, 139),
        (["Killed", "Exited with exit code 1", "Terminated"], 143, 137),
        (["Terminated", "Exited with exit code 1"], 143, 143),
        (["Exited with exit code 7"], 0, 0),
        ([], 143, 143),
    ],
)
@pytest.mark.skipif(sys.platform != "linux", reason="these are Linux's names of signals")
def test_the_status_of_a_step(endings, srun, status):
    output = "".join(f"50%srun: error: n[1-2]: tasks 0,2-3: {ending}\n" for ending in endings)
    assert culprits_status(srun, DIALECTS["slurm"].reported_statuses(output)) == status

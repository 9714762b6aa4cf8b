"""`rankbind run` on this machine: what the command gets, and what is left when it ends."""

import json
import os
import sys

import pytest

from support import local
from support.local import RANKBIND, program, rankbind, records, refused, succeeded
from support.needs import need_two_cores

TORCHRUN = {"RANK": 3, "WORLD_SIZE": 4, "LOCAL_RANK": 1, "LOCAL_WORLD_SIZE": 2, "GROUP_RANK": 1}
TORCHRUN |= {"GROUP_WORLD_SIZE": 2, "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": 29500}
TORCHRUN |= {"TORCHELASTIC_RUN_ID": "none"}
HOST = os.uname().nodename


def python(code):
    return [sys.executable, "-c", code]


def test_per_node_starts_bound_ranks_and_prints_one_line(tmp_path):
    need_two_cores()
    result = rankbind(
        "run", "--per-node", 2, "--device", "cpu", *program("probe", tmp_path, "connect")
    )
    ranks = records(tmp_path)
    local.check_job(ranks, [HOST] * 2)
    local.check_disjoint(ranks)
    assert all(1 <= int(rank["env"]["OMP_NUM_THREADS"]) <= len(rank["cpus"]) for rank in ranks)
    (line,) = succeeded(result).stderr.splitlines()
    assert line.startswith("rankbind: 2 ranks on 1 node")


def test_alone_it_becomes_the_command_and_neither_binds_nor_numbers(tmp_path):
    process = local.start(
        RANKBIND, "run", local.PROGRAMS / "probe.py", tmp_path, "connect", "a b", "", "$X"
    )
    succeeded(local.finish(process))
    (rank,) = records(tmp_path)
    assert (rank["pid"], rank["argv"]) == (process.pid, ["connect", "a b", "", "$X"])
    assert (rank["env"]["RANK"], rank["env"]["WORLD_SIZE"]) == ("0", "1")
    assert {"LOCAL_RANK", "OMP_NUM_THREADS", "TORCHELASTIC_RUN_ID"}.isdisjoint(rank["env"])


def test_under_an_agent_it_waits_for_nobody_and_drops_mpis_identity(tmp_path):
    need_two_cores()
    outer = {"OMPI_COMM_WORLD_RANK": 1, "OMPI_COMM_WORLD_SIZE": 2, "OMPI_MCA_btl": "tcp"}
    for local_rank in (0, 1):
        env = TORCHRUN | outer | {"LOCAL_RANK": local_rank, "RANK": 2 + local_rank}
        succeeded(rankbind("run", "--device", "cpu", *program("probe", tmp_path), env=env))
    ranks = records(tmp_path)
    local.check_disjoint(ranks)
    assert [name for name in ranks[1]["env"] if name.startswith("OMPI")] == ["OMPI_MCA_btl"]
    assert ranks[1]["env"]["NODE_RANK"] == "1"


@pytest.mark.parametrize(
    ("flags", "env", "threads"),
    [
        ([], {"OMP_NUM_THREADS": 7}, "7"),
        (["--threads", 3], {"OMP_NUM_THREADS": 7, "RANKBIND_THREADS": 5}, "3"),
        ([], {"RANKBIND_THREADS": 5}, "5"),
        (["--bind", "off"], {}, None),
    ],
)
def test_flag_beats_variable_and_a_users_setting_stays(tmp_path, flags, env, threads):
    succeeded(rankbind("run", "--per-node", 1, *flags, *program("probe", tmp_path), env=env))
    assert records(tmp_path)[0]["env"].get("OMP_NUM_THREADS") == threads


def test_a_rank_is_placed_once(tmp_path):
    need_two_cores()
    code = f"""
import os, sys; sys.path.insert(0, {str(local.PROGRAMS)!r})
import rankbind, record
before = dict(os.environ)
me, job = rankbind.init(), rankbind.detect()
assert dict(os.environ) == before and job[:10] == me[:10]
record.record({str(tmp_path)!r}, me=me._asdict())"""
    result = rankbind("run", RANKBIND, "run", *python(code), env={"RANKBIND_PER_NODE": 2})
    assert len(succeeded(result).stderr.splitlines()) == 1
    ranks = records(tmp_path)
    local.check_job(ranks, [HOST] * 2)
    assert [(rank["me"]["rank"], rank["me"]["cpus"]) for rank in ranks] == [
        (n, ranks[n]["cpus"]) for n in (0, 1)
    ]


def test_a_script_under_a_lone_run_can_still_start_ranks(tmp_path):
    succeeded(
        rankbind("run", RANKBIND, "run", "--per-node", 2, *program("probe", tmp_path, "connect"))
    )
    local.check_job(records(tmp_path), [HOST] * 2)


def test_init_moves_threads_that_exist_and_widened_gives_them_back(tmp_path):
    need_two_cores()
    code = """
import json, os, threading, rankbind
stop = threading.Event()
threading.Thread(target=stop.wait).start()
def masks():
    threads = map(int, os.listdir("/proc/self/task"))
    return sorted({tuple(sorted(os.sched_getaffinity(thread))) for thread in threads})
before, me, bound = masks(), rankbind.init(device="cpu"), masks()
with rankbind.widened():
    wide = masks()
print(json.dumps([before, me.cpus, bound, wide, masks()]))
stop.set()"""
    before, cpus, bound, wide, after = json.loads(
        succeeded(local.run(*python(code), env=TORCHRUN)).stdout
    )
    assert bound == after == [cpus] != before == wide


def test_init_refuses_an_unknown_option():
    result = local.run(*python("import rankbind; rankbind.init(polcy='numa')"))
    assert "UsageError: init() has no option 'polcy'. Fix: use policy." in result.stderr


def test_the_c_locale_is_passed_on_unchanged():
    need_two_cores()
    assert "LC_CTYPE" not in succeeded(rankbind("run", "env", env={"LANG": "C"})).stdout


def test_without_linuxs_calls_ranks_still_start(tmp_path):
    code = """
import os, sys
for name in ("sched_setaffinity", "sched_getaffinity", "pidfd_open", "memfd_create"):
    vars(os).pop(name, None)  # conda's Pythons lack some already
sys.platform = "darwin"
from rankbind.cli.main import main
sys.exit(main())"""
    need_two_cores()
    result = local.run(
        *python(code), "run", "--per-node", 2, *program("probe", tmp_path, "connect")
    )
    assert "binding skipped" in succeeded(result).stderr
    local.check_job(records(tmp_path), [HOST] * 2)


def test_one_ccl_workers_stay_in_their_ranks_cores(tmp_path):
    need_two_cores()
    succeeded(
        rankbind("run", "--per-node", 2, *program("probe", tmp_path), env={"CCL_WORKER_COUNT": 2})
    )
    for number, rank in enumerate(records(tmp_path)):
        env = rank["env"]
        assert (env["CCL_LOCAL_RANK"], env["CCL_LOCAL_SIZE"]) == (str(number), "2")
        own = env["CCL_WORKER_AFFINITY"].split(",")[2 * number : 2 * number + 2]
        assert len(own) == 2
        assert set(map(int, own)) <= set(rank["cpus"])


@pytest.mark.parametrize(
    ("arguments", "env", "status", "words"),
    [
        (["run"], {}, 2, "needs a command"),
        (["rnu", "true"], {}, 2, "did you mean run"),
        (["run", "--per-nod", 2, "true"], {}, 2, "did you mean --per-node"),
        (["run", "--per-node", 0, "true"], {}, 2, "--per-node=0"),
        (["run", "--timeout"], {}, 2, "needs a value"),
        (["run", "--timeout", "nan", "true"], {}, 2, "--timeout=nan"),
        (["run", "true"], {"RANKBIND_POLICY": "sockt"}, 2, "did you mean socket"),
        (["run", "echo", "started"], {"RANK": "\x1b[2J", "WORLD_SIZE": 2}, 125, r"RANK='\x1b[2J'"),
        (["run", "echo", "started"], {"RANK": 1, "WORLD_SIZE": 2}, 125, "MASTER_ADDR is not set"),
        (["run", "echo", "started"], {"RANK": 0, "WORLD_SIZE": 2}, 125, "MASTER_ADDR is not set"),
        (["run", "echo", "started"], {"PALS_RANKID": 1, "PMIX_RANK": 1}, 125, "no world size"),
        (["run", "--per-node", 2, "echo", "started"], TORCHRUN, 125, "two agents"),
        (["run", "--per-node", "gpu", "--device", "cpu", "true"], {}, 125, "0 usable devices"),
        (["run", "no-such-command"], {}, 127, "command not found"),
        (["run", "--per-node", 2, "absent.py"], {}, 127, "absent.py"),
        (["run", "/etc/passwd"], {}, 126, "permission denied"),
    ],
)
def test_bad_input_gets_one_message_and_starts_nothing(arguments, env, status, words):
    refused(rankbind(*arguments, env=env), status, words)


@pytest.mark.parametrize(
    ("text", "words"), [(b"#!/bin/sh\r\n", "Windows line ends"), (b"#!/absent\n", "the #! line")]
)
def test_a_script_whose_interpreter_is_not_found_is_told_why(tmp_path, text, words):
    (tmp_path / "job.sh").write_bytes(text + b"true\n")
    (tmp_path / "job.sh").chmod(0o755)
    result = rankbind("run", tmp_path / "job.sh")
    assert result.returncode == 127
    assert words in result.stderr


def test_a_misspelt_variable_warns():
    result = succeeded(rankbind("run", "true", env={"RANKBIND_POLCY": "numa"}))
    assert "[unknown-variable]: RANKBIND_POLCY" in result.stderr
    assert "RANKBIND_POLICY" in result.stderr


def test_env_shows_sources_and_hides_secrets():
    env = TORCHRUN | {"RANKBIND_POLICY": "numa", "RANKBIND_BIND": "off", "RANKBIND_TOKEN": "s3cret"}
    text = succeeded(rankbind("env", "--json", "--policy", "socket", env=env)).stdout
    shown = json.loads(text)
    assert (shown["node_rank"], shown["sources"]["node_rank"]) == (1, "GROUP_RANK")
    assert shown["options"]["policy"] == {"value": "socket", "source": "--policy"}
    assert shown["options"]["bind"] == {"value": "off", "source": "RANKBIND_BIND"}
    assert "s3cret" not in text + succeeded(rankbind("env", env=env)).stdout
    script = f'eval "$({RANKBIND} env --shell)"; echo $NODE_RANK'
    assert local.run("sh", "-c", script, env=TORCHRUN).stdout == "1\n"

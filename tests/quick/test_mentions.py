"""A launcher's or an agent's name changes nothing, wherever it stands that is not a program."""

import shlex
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rankbind.base.options import Options
from rankbind.frameworks.programs import started
from rankbind.frameworks.sources import need_local_rank
from rankbind.startup import command_line, splits
from support import local, machines
from support.local import rankbind, refused, succeeded
from support.steps import decided

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="planning needs Linux")

NAMES = (
    "torchrun", "deepspeed", "ds", "accelerate launch", "accelerate-launch", "srun", "mpirun",
    "mpiexec", "salloc", "torchrun --standalone", "python -m torch.distributed.run", "srun python",
)  # fmt: skip
# In these, @ is the name with its words apart, and % the same as one word.
LINES = (
    "mkdir -p logs/% ckpt", "cp -r @ t.py s$RANK", "echo @ t.py", "# @ t.py", "ls # ; @ t.py",
    "echo 'a; @ t.py'", 'echo "a && @ t.py"', "echo a\\; @ t.py", "TOOL='@ t.py'",
    'export TOOL="@ t.py"', "TOOLS=(@ t.py)", "ls >% t.py", "ls 2>> % t.py", "ls <<<% t.py",
    "cat <<END\n@ t.py\nEND", "cat <<-'END' | wc\n\t@ t.py\n\tEND", "echo \\\n @ t.py",
    "for tool in @ t.py; do echo $tool; done", "case $1 in\n%) ls;;\nb | %) ls;;\nesac",
    "[[ -n $1 && % == t.py ]]", "[ % = t.py ] || ls", "which @", "command -v @", "pip install @",
    "conda activate %", "conda run -n % ls t.py", "env -u % ls t.py", "uv run --with % ls t.py",
    "timeout 9 grep @ t.py", "apptainer exec /images/% ls t.py",
    "echo $(echo @ t.py)", "echo `echo @ t.py`", "echo ${TOOL:-; @ t.py}", "TOOL=% ls t.py",
    "python t.py --launcher @ t.py", "python -c '\"@ t.py\"'", "sh -c 'echo $0' @ t.py",
    "tar cf a.tar @ t.py", "git commit -m 'use @'", "ssh host @ t.py",
)  # fmt: skip
COMMANDS = (
    "python t.py @ t.py", "python t.py --out logs/% t.py", "env TOOL=% python t.py",
    "env -C % python t.py", "nice cp -r @ t.py", "ls @ t.py", "timeout 9 python t.py @",
)  # fmt: skip
SOURCES = (
    "# @ t.py; os.environ['LOCAL_RANK']", "'''@ t.py\nint(os.getenv(\"LOCAL_RANK\"))'''",
    "print('@', os.environ.get('LOCAL_RANK'))", "usage = 'import lightning; @'",
)  # fmt: skip
TASK = {"SLURM_JOB_ID": "7", "SLURM_STEP_ID": "0", "SLURM_PROCID": "1", "SLURM_NODEID": "1"}
TASK |= {"SLURM_STEP_NUM_TASKS": "2", "SLURM_STEP_NUM_NODES": "2", "SLURM_LOCALID": "0"}


def filled(template, name):
    return template.replace("@", name).replace("%", name.split()[0])


@pytest.fixture
def outcome(tree, tmp_path, monkeypatch):
    """Each process's variables, if the command stays as it is."""
    root = tree(machines.regular(1, 1, 4))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", local.environment()["PATH"])

    def specs(words, nodes, per_node):
        environ, options = local.environment(TASK if nodes > 1 else {}), Options(per_node=per_node)
        command = command_line.read(words, options, environ)
        command = command._replace(needs_local_rank=need_local_rank(command.programs))
        seen, decision = decided(root, environ, options, command, nodes - 1, nodes)
        assert not splits.examine(seen, decision.specs[0].placed.me, options)
        assert {spec.argv for spec in decision.specs} == {tuple(words)}
        return [spec.variables for spec in decision.specs]

    return specs


@settings(max_examples=400)
@given(
    name=st.sampled_from(NAMES),
    lines=st.lists(st.sampled_from(LINES), min_size=1, max_size=4),
    command=st.sampled_from(("text", "script", *["text", "script"] * 5, *COMMANDS)),
    source=st.sampled_from(SOURCES),
    nodes=st.sampled_from((1, 2)),
    per_node=st.sampled_from((None, 2)),
)
def test_a_mention_changes_no_command_count_or_identity(
    outcome, tmp_path, name, lines, command, source, nodes, per_node
):
    text = "\n".join([*(filled(line, name) for line in lines), "python t.py"])
    (tmp_path / "job.sh").write_text(text)
    (tmp_path / "t.py").write_text("")
    plain = outcome(["python", "t.py"], nodes, per_node)
    (tmp_path / "t.py").write_text(f"import os\n{filled(source, name)}")
    forms = {"text": ["bash", "-c", text], "script": ["bash", "job.sh"]}
    words = forms.get(command) or shlex.split(filled(command, name))
    assert outcome(words, nodes, per_node) == plain
    assert len(plain) == (per_node or 1)


PIECES = (
    *"'\"`\\$(){}[]<>;&|#=\n @", "<<E", "\nE\n", "$A", "$B", "A=", "bash -c ", "eval ", "if ", "fi",
    "cd ", ". ", "export ", "env ", "torchrun ", "srun ", "python ", "-m ", "accelerate launch ",
)  # fmt: skip


@settings(max_examples=500)
@given(st.lists(st.sampled_from(PIECES), max_size=25).map("".join))
def test_any_text_can_be_read_and_flags_would_go_at_the_ends_of_its_words(text):
    sources = {2: text, "A": text, "B": "$A $B"}
    for program in started(["bash", "-c", text], {"A": text, "B": "$A $B"})[1:]:
        for source, offset in filter(None, program.ends):
            assert not sources[source][offset : offset + 1].isalnum()


@pytest.mark.parametrize("line", ["mpirun -n 2 python unpack.py", "torchrun --standalone x.py"])
@pytest.mark.parametrize("flags", [[], ["--meet", "off"], ["--per-node", 2]])
def test_a_script_is_not_refused_for_its_text(tmp_path, line, flags):
    (tmp_path / "job.sh").write_text(f"exit 0\n{line}")
    result = succeeded(rankbind("run", *flags, "bash", "job.sh", cwd=tmp_path))
    suggests_split = "off" not in flags and ("mpirun" in line or bool(flags))
    assert result.stderr.count("warning [split-job]") == suggests_split


@pytest.mark.parametrize("before", ["mkdir -p logs/torchrun ckpt", "cp -r deepspeed t.py s$RANK"])
def test_two_ranks_run_a_text_that_names_an_agent(tmp_path, before):
    for folder in ("deepspeed", "s0", "s1"):
        (tmp_path / folder).mkdir()
    (tmp_path / "t.py").write_text("import os; os.write(1, os.environ['RANK'].encode())")
    command = ["--per-node", 2, "bash", "-ec", f"{before}; python t.py"]
    assert sorted(succeeded(rankbind("run", *command, cwd=tmp_path)).stdout) == ["0", "1"]


@pytest.mark.parametrize("name", ["jsrun", "aprun", "mpirun_rsh", "horovodrun", "mpiexec.hydra"])
def test_the_prefix_before_a_launcher_is_shown_the_right_order(tmp_path, name):
    (tmp_path / name).symlink_to("/usr/bin/true")
    result = rankbind("run", f"./{name}", "-n", 3, "python", "t.py", "rankbind", cwd=tmp_path)
    refused(result, 125, f"`./{name} -n 3 rankbind run python t.py ...`")

"""Which program a command names, and what a script that runs alone is given."""

import sys

import pytest

from rankbind.frameworks.containers import cleans_environment
from rankbind.frameworks.programs import started
from support import local
from support.local import rankbind, refused, succeeded

IDIOM = """import os
if int(os.environ.get("RANK", -1)) != -1:
    print(int(os.environ["LOCAL_RANK"]))
"""


@pytest.fixture
def other_python(tmp_path):
    (tmp_path / "other").write_text('#!/bin/sh\necho other "$@"\n')
    (tmp_path / "other").chmod(0o755)
    (tmp_path / "train.py").write_text("print('own')")
    return tmp_path / "other"


def test_the_interpreter_is_the_option_then_python_exec_then_our_own(tmp_path, other_python):
    def output(*words, **env):
        return succeeded(rankbind("run", *words, env=env, cwd=tmp_path)).stdout

    assert output("train.py") == output("-m", "train") == "own\n"
    assert output("train.py", PYTHON_EXEC=other_python) == "other train.py\n"
    assert output("-m", "a.b", "-x", RANKBIND_PYTHON=other_python) == "other -m a.b -x\n"
    assert output("--python", sys.executable, "train.py", PYTHON_EXEC=other_python) == "own\n"
    assert output("--python=other", "train.py", PATH=tmp_path) == "other train.py\n"
    refused(rankbind("run", "--python", "absent", "train.py", cwd=tmp_path), 127, "absent")
    refused(rankbind("run", "--no-python", "./train.py", cwd=tmp_path), 126, "train.py")


@pytest.mark.parametrize(
    "command",
    [["idiom.py"], ["main.py"], ["-m", "main"], ["sh", "job.sh"], [sys.executable, "-c", IDIOM]],
    ids=["script", "imported", "module", "wrapped", "inline"],
)
def test_a_script_that_reads_local_rank_once_rank_is_set_runs_alone(tmp_path, command):
    (tmp_path / "util").mkdir()
    for name in ("idiom.py", "util/misc.py"):
        (tmp_path / name).write_text(IDIOM)
    (tmp_path / "main.py").write_text("from util import misc")
    (tmp_path / "job.sh").write_text("python main.py")
    assert succeeded(rankbind("run", *command, cwd=tmp_path)).stdout == "0\n"


READ = 'os.environ["LOCAL_RANK"]'
HELPER = f"import os\ndef setup():\n    return {READ}\n"


def local_rank_of(folder, source, *command):
    (folder / "helper.py").write_text(HELPER)
    (folder / "idiom.py").write_text(IDIOM)
    (folder / "lightning.py").write_text("Trainer = None")
    (folder / "lightning_utilities.py").touch()
    (folder / "a.py").write_text(f"import os\n{source}\nprint(os.environ.get('LOCAL_RANK'))")
    return succeeded(rankbind("run", *(command or ["a.py"]), cwd=folder)).stdout.strip()


@pytest.mark.parametrize(
    "source",
    [
        f'if "RANK" in os.environ: {READ}',
        'int(os.getenv("LOCAL_RANK"))',
        "import helper\nhelper.setup()",
        "from helper import (\n    setup as start,\n)\nstart()",
        f"class Job:\n    def __init__(self): {READ}\nJob()",
        f'# if "LOCAL_RANK" in os.environ\n"""\nimport lightning\n"""\n{READ}',
        f"if 'OMPI_COMM_WORLD_RANK' in os.environ: {READ} = '1'\nelse: {READ}",
        f"import lightning_utilities\n{READ}",
    ],
)
def test_code_that_would_fail_without_local_rank_gets_it(tmp_path, source):
    assert local_rank_of(tmp_path, source) == "0"


@pytest.mark.parametrize(
    "source",
    [
        "",
        f"# {READ}",
        f'"""{READ}"""',
        "'import idiom'  # import idiom",
        f"import lightning\nif lightning.Trainer: {READ}",
        f"if 'LOCAL_RANK' in os.environ: {READ}",
        f"os.getenv('LOCAL_RANK') and {READ}",
        f"def f():\n    if 'LOCAL_RANK' not in os.environ: return\n    {READ}\nf()",
        f"def worker():\n    {READ} = '1'\nworker",
        "int(os.environ.get('LOCAL_RANK', -1))",
    ],
)
def test_code_that_mentions_it_or_copes_without_gets_none(tmp_path, source):
    assert local_rank_of(tmp_path, source) == "None"


@pytest.mark.parametrize(
    "command", [["a.py", "--like", "idiom.py"], ["sh", "-c", "cp idiom.py kept.py; python a.py"]]
)
def test_a_file_that_is_named_but_not_run_changes_nothing(tmp_path, command):
    assert local_rank_of(tmp_path, "", *command) == "None"


@pytest.mark.parametrize("command", ["python idiom.py", "python -m idiom", "sh job.sh"])
def test_a_script_is_found_where_the_shell_has_gone(tmp_path, command):
    (tmp_path / "model").mkdir()
    (tmp_path / "model/idiom.py").write_text(IDIOM)
    (tmp_path / "model/job.sh").write_text("python idiom.py")
    (tmp_path / "job.sh").write_text("srun python another.py")
    result = rankbind("run", "sh", "-c", f"cd model && {command}", cwd=tmp_path)
    assert succeeded(result).stdout == "0\n"


def test_a_script_under_a_profiler_is_read_too(tmp_path):
    assert local_rank_of(tmp_path, READ, "-m", "cProfile", "-o", "out", "a.py") == "0"


def test_a_script_on_a_pipe_is_not_read_before_the_shell_gets_it():
    line = f"echo 'echo whole' | {local.RANKBIND} run sh /dev/stdin"
    assert succeeded(local.run("sh", "-c", line)).stdout == "whole\n"


@pytest.mark.parametrize(
    ("line", "cleans"),
    [
        ("apptainer exec --cleanenv a.sif python x", True),
        ("singularity run -eB /a a.sif", True),
        ("/opt/bin/apptainer exec -C image x", True),
        ("apptainer exec --nv a.sif python -e x", False),
        ("apptainer exec -B /a/patch.py --cleanenv=true a.sif python x", True),
        ("python x --cleanenv", False),
    ],
)
def test_containers_that_would_drop_our_variables(line, cleans):
    assert cleans_environment(started(line.split(), {}), {}) == cleans
    assert cleans_environment(started(["bash", "-c", f"cd /; {line}"], {}), {}) == cleans


@pytest.mark.parametrize(
    ("script", "cleans"),
    [
        ("RUNTIME=/bin/apptainer\n$RUNTIME exec --cleanenv a.sif python x", True),
        ('FLAGS="--nv -e"\napptainer exec ${FLAGS} a.sif python x', True),
        ('FLAGS=(-e)\napptainer exec "${FLAGS[@]}" a.sif python x', True),
        ("IMAGE=a.sif\napptainer exec -B $DATA $IMAGE python x", False),
        ("apptainer exec --nv $EXPORTED python x", False),
    ],
)
def test_a_scripts_variables_are_filled_in_to_tell(script, cleans):
    environ = {"EXPORTED": "/a.sif"}
    assert cleans_environment(started(["bash", "-c", script], environ), environ) == cleans

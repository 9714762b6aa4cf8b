"""--requeue on real Slurm."""

import pytest

from support import local
from support.cluster import shell
from support.requeued import Job

SRUN = ["srun", "rankbind", "run"]
TWO_NODES = ["-N2", "--ntasks-per-node=1"]
SOON = ["--save-before", 48]  # of a limit of 60 s, which leaves the ranks 12 s to start
TOLD_ONCE = "SIGUSR1, worker None"


def saver(folder, manner="saves", runs=9):
    return local.program("saver", folder, manner, runs)


def submit(cluster, folder, *flags, manner="saves", runs=9, sbatch=(), prefix=SRUN):
    command = [*prefix, *flags, *saver(folder, manner, runs)]
    return Job(cluster, folder, command, *TWO_NODES, "-t1", *sbatch)


@pytest.mark.parametrize("slurm", ["cluster", "slurm24"])
def test_a_job_goes_on_after_its_limit(slurm, request, tmp_path):
    notify = ["--notify", f"grep -m1 '\"end\"' >> {tmp_path}/told"]
    cluster = request.getfixturevalue(slurm)
    job = submit(cluster, tmp_path, "--requeue", 2, *SOON, *notify, runs=2)
    job.wait_until_ready(2)
    job.wait_for("PENDING")
    assert (job.record["end"], job.saved) == ("requeued", [TOLD_ONCE] * 2), job.output
    job.run_again()
    job.wait_for("COMPLETED", "FAILED")
    assert (job.record["end"], job.field("Restarts")) == ("finished", "1"), job.output
    assert "run 0 of rank 1" in job.output and "run 1 of rank 1" in job.output
    assert (tmp_path / "told").read_text().split()[1::2] == ['"requeued",', '"finished",']


@pytest.mark.parametrize(
    ("line", "kept"),
    [
        ("srun -o {log} {run}", "log.0"),
        ("srun {run} > {log}", "log.0"),
        ("srun {run} >> {log}", "log"),
    ],
)
def test_a_steps_own_log_is_not_lost(line, kept, cluster, tmp_path):
    run = shell("rankbind", "run", "--requeue", 1, *SOON, *saver(tmp_path, runs=2))
    line = line.format(run=run, log=tmp_path / "log")
    job = Job(cluster, tmp_path, ["sh", "-c", line], *TWO_NODES, "-t1")
    job.wait_until_ready(2)
    job.run_again()
    job.wait_for("COMPLETED", "FAILED")
    assert "run 0 of rank 1" in (tmp_path / kept).read_text(), job.output
    assert "run 1 of rank 1" in (tmp_path / "log").read_text()


def test_a_log_for_each_task_must_be_appended_to(cluster, tmp_path):
    srun = ["srun", "-o", tmp_path / "output-%t"]
    run = ["rankbind", "run", "--requeue", 1, "echo", "ran"]
    script = f"{shell(*srun, *run)} || {shell(*srun, '--open-mode=append', *run)}"
    job = Job(cluster, tmp_path, ["sh", "-c", script], *TWO_NODES, "-t1")
    job.wait_for("COMPLETED", "FAILED")
    assert (job.output.count("each task's own log"), job.output.count("ran\n")) == (1, 2)


def test_the_requeues_are_counted_below_a_wrapper_on_one_node(cluster, tmp_path):
    flags = ["--per-node", 2, "--requeue", 1, *SOON, "--save-signal", "usr2"]
    command = ["rankbind", "launch", *flags, "sh", "-c", shell(*saver(tmp_path)) + "; true"]
    job = Job(cluster, tmp_path, command, "-N1", "-c2", "-t1", "--open-mode=append")
    job.wait_until_ready(2)
    job.run_again()
    job.wait_for("COMPLETED", "FAILED")
    assert job.saved == ["SIGUSR2, worker None"] * 4, job.output
    assert (job.record["end"], job.field("ExitCode")) == ("time-limit", "143:0")
    assert (job.field("Restarts"), job.field("Requeue")) == ("1", "0")
    assert [path.name for path in tmp_path.glob("output*")] == ["output"]


def test_ranks_that_hang_in_their_save_in_a_shortened_limit(cluster, tmp_path):
    job = submit(cluster, tmp_path, "--requeue", 1, "--save-before", 8, manner="slow")
    job.wait_until_ready(2)
    job.end_in(10)
    job.wait_for("PENDING", "FAILED", "TIMEOUT")
    assert (job.record["end"], job.field("Restarts")) == ("requeued", "1"), job.output
    assert "still ran at the last moment" in job.output
    assert [found["code"] for found in job.record["findings"]] == ["cannot-save"], job.output
    job.cancel()


def test_two_steps_save_and_copy_before_one_requeue(cluster, tmp_path):
    """Each is below a wrapper, whose `&&` must stop and whose `;` must go on."""

    def step(manner):
        folder = tmp_path / manner
        folder.mkdir()
        wrapper = f"{shell(*saver(folder, manner))} && echo >>published; echo >>went-on"
        flags = ["--requeue", 1, *SOON, "--after-save", f"ls {folder}/saved-* | wc -l >>copied"]
        return shell(
            "srun", "--exact", "-N2", "-n2", "rankbind", "run", *flags, "sh", "-c", wrapper
        )

    script = f"exec 3>>results; {step('saves')} & {step('takes-a-while')} & wait"
    job = Job(cluster, tmp_path, ["sh", "-c", script], "-N2", "--ntasks-per-node=2", "-t1")
    local.wait_until(lambda: len(list(tmp_path.glob("*/ready-*"))) == 4, "the ranks")
    job.wait_for("PENDING", "COMPLETED", "FAILED")
    assert job.field("Restarts") == "1", job.output
    assert (tmp_path / "copied").read_text().split() == ["2"] * 4  # once a step and host
    assert (tmp_path / "went-on").read_text() == "\n" * 4 and not (tmp_path / "published").exists()
    assert [path.name for path in tmp_path.glob("results*")] == ["results"]
    job.cancel()


def test_only_our_own_requeues_count_and_a_leftover_signal_makes_one(cluster, tmp_path):
    flags = ["--requeue", 1, "--save-before", 5]
    prefix = ["env", "RANKBIND_STEP=0,1,node03", *SRUN]  # as if a spare had replaced that host
    job = submit(cluster, tmp_path, *flags, sbatch=["--open-mode=append"], prefix=prefix)
    job.wait_until_ready(2)
    cluster.sh("login", f"scontrol requeue {job.id}")
    job.run_again()
    job.wait_until_ready(2, run=1)
    cluster.sh("login", f"scancel --signal=TERM {job.id}")  # as `sbatch --signal=TERM@50` would
    job.wait_for("PENDING", "COMPLETED", "FAILED")
    assert (job.record["end"], job.field("Restarts")) == ("requeued", "2"), job.output
    assert "requeue 1 of at most 1" in job.output
    assert job.field("ExcNodeList") == "node03"
    job.cancel()


def test_a_script_without_a_handler_is_ended_between_two_checkpoints(cluster, tmp_path):
    job = submit(cluster, tmp_path, "--requeue", 1, "--save-before", 30, manner="rewrites")
    job.wait_until_ready(2)
    job.end_in(20)
    job.wait_for("PENDING", "FAILED", "TIMEOUT")
    assert (job.record["end"], job.saved) == ("requeued", ["begun whole"] * 2), job.output
    job.cancel()


def test_a_rank_that_raises_while_saving_has_failed(cluster, tmp_path):
    job = submit(cluster, tmp_path, "--requeue", 1, *SOON, manner="raises")
    job.wait_until_ready(2)
    job.wait_for("PENDING", "FAILED")
    assert (job.record["end"], job.field("Restarts")) == ("failed", "0"), job.output
    assert "the disk is full" in job.record["findings"][0]["message"]


def test_a_cancelled_job_stays_so(cluster, tmp_path):
    job = submit(cluster, tmp_path, "--requeue", 1, "--save-before", 5)
    job.wait_until_ready(2)
    job.cancel()
    assert (job.record["end"], job.field("Restarts")) == ("cancelled", "0"), job.output


def test_anothers_requeue_is_recorded_and_not_repeated(cluster, tmp_path):
    job = submit(cluster, tmp_path, "--requeue", 3, *SOON, manner="slow")
    local.wait_until(lambda: "told to save" in job.output, "the signal")
    cluster.sh("login", f"scontrol requeue {job.id}")
    job.wait_for("PENDING")
    assert (job.record["end"], job.field("Restarts")) == ("requeued", "1"), job.output
    assert (tmp_path / "output.0").exists()
    job.cancel()


def test_preemption_with_a_grace_time(slurm24, tmp_path):
    with (slurm24.state / "slurm/slurm.conf").open("a") as file:
        file.write("PreemptType=preempt/partition_prio\nPreemptMode=CANCEL\n")
        file.write("PartitionName=low Nodes=ALL PriorityTier=1 GraceTime=60\n")
        file.write("PartitionName=high Nodes=ALL PriorityTier=2\n")
    slurm24.sh("login", "scontrol reconfigure")
    job = submit(slurm24, tmp_path, "--requeue", 1, sbatch=["-plow", "-t9"])
    job.wait_until_ready(2)
    slurm24.sh("login", "srun -phigh -N3 --exclusive true")
    assert (job.record["end"], job.field("Restarts")) == ("requeued", "1"), job.output
    assert [text.partition(",")[0] for text in job.saved] == ["SIGTERM"] * 2
    job.cancel()


@pytest.mark.parametrize(
    ("sbatch", "flags", "words"),
    [(["--no-requeue"], [], "sbatch --requeue"), ([], ["--save-before", "2m"], "never train")],
)
def test_a_batch_job_is_refused_at_its_start(sbatch, flags, words, cluster, tmp_path):
    job = submit(cluster, tmp_path, "--requeue", 1, *flags, sbatch=sbatch)
    job.wait_for("FAILED")
    assert job.output.count(words) == 1 and "run 0" not in job.output


@pytest.mark.parametrize(
    ("before", "words"), [([], "is interactive"), (["/usr/bin/env", "PATH=/"], "needs scontrol")]
)
def test_a_step_is_refused_at_its_start(before, words, cluster):
    run = [local.RANKBIND, "run", "--requeue", 1, "/bin/echo", "ran"]
    result = cluster.run("login", "srun", "-N2", *before, *run)
    assert (result.returncode, result.stdout, result.stderr.count(words)) == (125, "", 1)

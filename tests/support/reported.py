"""The answers for `tests/cases/reports/`: model-labelled, and written before any watched run."""

from .cases import ACCELERATE, BOTH, LIGHTNING, MISMATCH, RANK_0, RANK_1, STILL, STUCK, Fault

FAILED, LEFT = ("rank-failed",), ("rank-left",)
DEEPSPEED = ("torch", "deepspeed")
MPI = {"modules": ("mpi4py",), "start": "mpirun"}
# Where nothing seen marks rank 0 as the odd one, its line is enough.
RANK_0_OR_NONE = {**RANK_0, "blame_optional": True}


def _of_three(culprit):
    return {"ranks": 3, "culprits": (culprit,), "innocent": tuple({0, 1, 2} - {culprit})}


REPORTS = [
    Fault("reports/barrier_after_return", codes=MISMATCH, **_of_three(0)),
    # Both ranks had saved after every epoch, so rank 0 broke the pattern; but both run the bug.
    Fault("reports/best_model_by_own_score", codes=MISMATCH, culprits=(0,), blame_optional=True),
    Fault("reports/both_send_first", codes=(*MISMATCH, "all-stuck"), **BOTH, words=("send",)),
    Fault("reports/early_stop_and_exit", codes=(*LEFT, *MISMATCH), **RANK_0),
    Fault("reports/early_stop_on_own_loss", codes=MISMATCH, **_of_three(2)),
    Fault("reports/encoder_pipe_full", codes=STUCK, **RANK_0),
    Fault("reports/fsdp_idle_expert", codes=MISMATCH, **RANK_1),
    Fault("reports/fsdp_unused_parameter", codes=MISMATCH, **RANK_1),
    Fault("reports/gather_uneven_batch", modules=ACCELERATE, codes=MISMATCH, **RANK_1),
    Fault("reports/group_on_some_ranks", codes=(*MISMATCH, *STUCK), **RANK_0),
    Fault("reports/groups_in_another_order", codes=MISMATCH, **_of_three(2), words=("group",)),
    Fault("reports/lightning_save_after_fit", modules=LIGHTNING, codes=MISMATCH, **RANK_0_OR_NONE),
    Fault("reports/load_before_saved", codes=FAILED, **RANK_1, words=("FileNotFoundError",)),
    Fault("reports/loss_key_missing", codes=MISMATCH, **_of_three(1)),
    Fault("reports/metric_changes_type", codes=MISMATCH, **RANK_1, words=("float64",)),
    Fault("reports/metric_on_rank_0", modules=("torch", "torchmetrics"), codes=MISMATCH, **RANK_0),
    Fault("reports/mpi_root_raises", **MPI, codes=FAILED, **RANK_0, words=("ValueError",)),
    Fault(
        "reports/mpi_sends_to_itself",
        **MPI,
        codes=(*STUCK, *MISMATCH, "all-stuck"),
        **RANK_0_OR_NONE,
    ),
    Fault("reports/nan_batch_skipped", codes=MISMATCH, **RANK_1),
    Fault("reports/resume_seen_by_one", codes=MISMATCH, **_of_three(2)),
    Fault("reports/tracker_left_running", codes=STILL, **RANK_0_OR_NONE, words=("child|process",)),
    Fault("reports/tracker_never_answers", codes=STUCK, **RANK_0),
    Fault("reports/worker_killed", codes=FAILED, **RANK_1, words=("worker",)),
    Fault("reports/worker_retries_forever", codes=STUCK, **RANK_1, words=("worker",)),
    Fault("reports/zero3_generation_lengths", modules=DEEPSPEED, codes=MISMATCH, **RANK_1),
    Fault("reports/zero_save_on_rank_0", modules=DEEPSPEED, codes=MISMATCH, **RANK_0),
]

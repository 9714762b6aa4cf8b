"""Variables that look like the ranks of a launcher that we do not know."""

from __future__ import annotations

from ..base.errors import RankbindError
from ..base.records import TYPE_CHECKING
from ..base.text import shown, whole_number

if TYPE_CHECKING:
    from collections.abc import Mapping

_RANK_ENDINGS = ("_RANK", "_RANKID", "_RANK_ID", "_PROCID", "_PROC_ID")
_SIZE_ENDINGS = (
    "_SIZE", "_WORLD_SIZE", "_NRANKS", "_NUM_RANKS", "_NPROCS", "_NUM_PROCS", "_NTASKS",
)  # fmt: skip
# These are ranks even with no size beside them; LORA_RANK and its like are not.
_SURE_ENDINGS = (
    "_WORLD_RANK", "_GLOBAL_RANK", "_LOCAL_RANK", "_NODE_RANK", "_TASK_RANK", "_MPI_RANK",
    "_RANKID", "_PROCID",
)  # fmt: skip
_SURE_NAMES = ("ALPS_APP_PE", "PMI_ID", "MP_CHILD", "MPIRUN_RANK", "MPI_RANK", "GLOBAL_RANK")
_NOT_LAUNCHERS = ("SLURM_", "RANKBIND_", "PET_", "SKYPILOT_SETUP_")


def refuse_lookalikes(environ: Mapping[str, str]) -> None:
    """Called when no launcher was found, before settling for a world of one."""
    for name, text in environ.items():
        rank = whole_number(text)
        if rank is None or name.startswith(_NOT_LAUNCHERS):
            continue
        stem = next((name[: -len(end)] for end in _RANK_ENDINGS if name.endswith(end)), None)
        sizes = [stem + end for end in _SIZE_ENDINGS if stem and stem + end in environ]
        evidence = shown(name, text)
        if sizes:
            if (whole_number(environ[sizes[0]]) or 0) <= max(rank, 1):
                continue
            evidence += " with " + shown(sizes[0], environ[sizes[0]])
        elif name in ("LSF_PM_TASKID", "PBS_VNODENUM"):  # the job script is their first task
            if rank <= (name == "LSF_PM_TASKID"):
                continue
        elif name not in _SURE_NAMES and not name.endswith(_SURE_ENDINGS):
            continue
        raise RankbindError(
            f"{evidence} looks like a rank under a launcher that rankbind does not know, "
            "so each process would train alone",
            "export RANK, WORLD_SIZE and MASTER_ADDR from it, or pass --launcher none",
        )

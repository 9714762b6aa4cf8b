"""Whether a script can save, what became of its save, and whether it has resumed."""

from __future__ import annotations

import os
from collections.abc import Sequence

from ...base.text import clip
from ...findings.catalogue import Finding
from ..evidence import Evidence
from ..hook import facts
from ..hook.facts import Files
from . import wording
from .job import Job, without
from .wording import at, finding, verb, who

_CLOCK_SLACK = 2.0  # between a file server's clock and ours


def no_handler(job: Job, signals: str) -> Finding:
    """For a script that trains, and handles none of `signals`."""
    known = [rank.files for rank in job.ranks if rank.files]
    frameworks = {name for files in known for name in files.frameworks}
    handlers = [name for files in known for one in files.handlers for name in one.functions]
    fix = f"handle {signals}: set a flag there, then save and exit at the end of the step"
    if any(name.startswith("_SignalConnector.") for name in handlers):
        fix = (
            "let Lightning's Trainer install its SIGUSR1 handler: leave out --save-signal and "
            "SLURMEnvironment(auto_requeue=False), and install rankbind beside Lightning"
        )
    elif "transformers.trainer" in frameworks:
        fix = "with Hugging Face's Trainer, pass --enable_jit_checkpoint"
        if job.size > 1:  # its ranks do not agree on the step at which they save
            fix += (
                "; since that can deadlock several ranks, better add a callback that all-reduces "
                "a flag and sets should_save, as in rankbind's examples/requeue_hf_trainer.py"
            )
    elif frameworks & {"lightning", "pytorch_lightning"}:
        fix = f"Fabric saves nothing by itself, so {fix}"
    evidence = f"the script trains, but has no handler that saves at {signals}"
    loss = "At the time limit it will lose the work since its last checkpoint."
    return finding("cannot-save", evidence, fix, details=[loss])


def failed_save(cause: Finding) -> Finding:
    """Follows the usual verdict on a rank that failed after the signal to save."""
    return cause._replace(
        code="cannot-save",
        evidence=f"the save has failed: {cause.evidence}",
        fix="check that the last checkpoint is whole, and correct the failure above",
        details=(),
    )


def hung_save(job: Job, seconds: float) -> Finding | None:
    """For ranks that were told to save `seconds` ago, and that have made no step for long."""
    # Where no steps or collectives are counted, only a rank that is at rest can be said to hang.
    quiet = [rank.idle if rank.progress else rank.still for rank in job.alive]
    if min(quiet, default=0.0) < seconds / 2:
        return None
    there = wording.by_place(job, without(job.alive, job.waiters) or job.alive)[0][1]
    stack, others = job.stack_of(there[0]), without(job.alive, there)
    evidence = (
        f"{who(there)} {verb(there, 'has', 'have')} neither ended nor gone on, {seconds:.0f} s "
        f"after the signal to save{at(stack, there[0].exact)}"
    )
    fix = (
        "if it hangs there, let the handler only set a flag, and save between two steps on all "
        "ranks; if it is only slow, raise --save-before"
    )
    details = [*wording.callers(stack), *wording.places(job, others, "is", "are")]
    return finding("cannot-save", evidence, fix, there, stack, details)


def cut_file(ranks: Sequence[Evidence], path: str) -> Finding:
    """For the ranks of a host that still writes `path` when no time is left."""
    evidence = f"{clip(path, 200)} is still being written on {ranks[0].host}, and no time is left"
    fix = "raise --save-before, and write each checkpoint to a new file that is then renamed"
    details = ["The requeue may leave that file incomplete."]
    return finding("cannot-save", evidence, fix, ranks, ranks[0].stack, details)


def not_resumed(job: Job, trained_since: float) -> Finding | None:
    """`trained_since` is when an earlier attempt made its first step, in seconds since 1970.

    Whatever was written before that, such as a data set's cache, cannot be a checkpoint of the job.
    """
    known = [rank.files for rank in job.ranks if rank.files and rank.files.read is not None]
    if len(known) < job.size or any(_may_have_resumed(files, trained_since) for files in known):
        return None
    frameworks = {name for files in known for name in files.frameworks}
    fix = "at the start, load the newest checkpoint from a folder that is the same in every attempt"
    if frameworks & {"lightning", "pytorch_lightning"}:
        fix += "; for Lightning's Trainer, that is default_root_dir (under Hydra, hydra.run.dir)"
    elif "transformers.trainer" in frameworks:
        fix += "; for Hugging Face's Trainer, pass resume_from_checkpoint once there is one"
    weights = sorted({os.path.basename(path) for files in known for path in _weights(files)})
    details = [f"The weights that it has read are older: {', '.join(weights[:3])}."] * bool(weights)
    evidence = "the script trains from the beginning: it has read nothing that an earlier attempt"
    return finding("not-resumed", f"{evidence} wrote", fix, details=details)


def _weights(files: Files) -> list[str]:
    return [file.path for file in files.read or () if file.path.endswith(facts.WEIGHTS)]


def _may_have_resumed(files: Files, trained_since: float) -> bool:
    if any(file.modified >= trained_since - _CLOCK_SLACK for file in files.read or ()):
        return True
    if facts.OPTIMIZER_STATE in files.loaded or facts.FROM_STREAM in files.loaded:
        return True
    # Weights whose source we have not seen may be a checkpoint.
    return facts.MODEL_STATE in files.loaded and not _weights(files)

"""The connection to the launcher's PMI or PMIx server.

It is opened only when needed, because rankbind must then stay as the command's parent.
"""

from __future__ import annotations

import os

from ..base.errors import RankbindError
from ..base.hints import TYPE_CHECKING
from ..base.text import whole_number
from ..launchers.claim import Claim

if TYPE_CHECKING:
    from ..meeting.channel import Channel


class LauncherChannel:
    def __init__(self, claim: Claim, timeout: float, in_program: bool) -> None:
        self._claim = claim
        self._timeout = timeout
        self._in_program = in_program  # `init()`, which cannot stay behind as a parent
        self._failure: RankbindError | None = None
        self.opened: Channel | None = None

    def open(self) -> Channel:
        if self._failure:
            raise self._failure
        if self.opened is None:
            try:
                self.opened = self._connect()
            except RankbindError as error:
                self._failure = error
                raise
        return self.opened

    def _connect(self) -> Channel:
        from ..meeting.deadline import Deadline

        claim, kind = self._claim, self._claim.channel
        deadline = Deadline(self._timeout)
        if self._in_program:
            from ..meeting.init_channels import Mpi, PmixHelper, initialised_world

            world = initialised_world()
            if world is not None and claim.world_size in (None, world.Get_size()):
                claim.fill("world_size", world.Get_size(), "MPI")
                return Mpi()
        if not kind.startswith("pmix"):
            from ..meeting.pmi import Pmi

            descriptor = claim.environ.get("PMI_FD", "")
            return Pmi(descriptor, kind == "pmi-names", claim.row.needs_finalize).start(deadline)
        if "ds21" in os.environ.get("PMIX_GDS_MODULE", ""):
            # Open MPI 4's shared-memory store allows one client per rank. The hash store also
            # allows the program's own MPI.
            os.environ.setdefault("PMIX_MCA_gds", "hash")
        if self._in_program:
            return PmixHelper(kind == "pmix-names", deadline)
        from ..meeting.pmix import Pmix

        return Pmix(kind == "pmix-names", deadline)

    def job_fact(self, key: str) -> str | None:
        """None if the launcher does not know, or cannot be asked."""
        try:
            return self.open().job_fact(key)
        except RankbindError:
            return None

    def complete_claim(self) -> None:
        """Some launchers keep the world size out of the environment."""
        claim = self._claim
        if claim.role != "rank" or claim.world_size is not None:
            return
        claim.fill("world_size", whole_number(self.job_fact("pmix.job.size") or "") or None, "PMIx")
        if claim.world_size is None:
            reason = self._failure.message if self._failure else "it has no job size"
            raise RankbindError(
                f"{claim.cite('rank')} is set, but no world size is, and PMIx gave none: {reason}",
                "export PMI_SIZE",
            )
        claim.check()
        claim.deduce()

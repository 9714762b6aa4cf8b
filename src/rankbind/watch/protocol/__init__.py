"""The protocol between the ranks' parents. Rank 0's parent, the leader, decides for all of them.

It is a pure `step(state, event, now) -> state, actions`, which goes through these phases:

    running ──▶ asking ──▶ stopping ──▶ over
       ▲  ◀───────┘           │
       └───── restarting ◀────┘

In `asking` the leader collects every parent's evidence and judges it. `time_limit.py` has the
further phases of --requeue. A phase is a function that changes the step's own copy of the state.
"""


class Phase:
    RUNNING, ASKING, STOPPING, RESTARTING = "running", "asking", "stopping", "restarting"
    SAVING, LAST_CALL, AFTER_SAVING, REQUEUING = "saving", "last-call", "after-saving", "requeuing"
    OVER = "over"
    FINAL = (REQUEUING, OVER)  # the record is complete, and we may be killed at any moment

"""The talk between the ranks' parents. One of them, the leader, decides for all.

It is a pure `step(state, event, now) -> state, actions`, through these phases:

    running ──▶ asking ──▶ stopping ──▶ over
       ▲  ◀───────┘           │
       └───── restarting ◀────┘

Before the time limit of --requeue: running ──▶ saving ──▶ requeuing ──▶ over.
"""

"""Observe, meet, decide, apply: the steps that `run`, `init()` and `check` have in common.

An *agent* is a command such as torchrun, which starts a node's ranks itself. A *claim* is what a
launcher's variables say about this process. A *seat* is the CPUs and devices that the launcher left
to a rank. The *roll call* is the meeting at which the ranks learn the job's layout.
"""

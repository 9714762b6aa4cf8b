"""Agents: commands such as torchrun, which start a node's ranks themselves.

Each has a file with its `SWITCHES`, its `DEFAULTS`, and `read(agent, environ)`, which notes what
its flags and settings say. An agent that is configured by flags also has the pure `additions(agent,
node, environ)`.
"""

"""Act on a process: affinity, memory policy, exported variables, exec, this node's children."""

"""`Machine`, the node's ranks and options to `Plan`. Pure: every rank computes the same."""

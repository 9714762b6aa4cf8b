"""Sockets, timers and files around the protocol, behind the guard that keeps our faults out."""

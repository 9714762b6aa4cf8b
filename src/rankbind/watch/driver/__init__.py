"""Sockets, timers and files around the protocol. A bug in here must not end the job."""

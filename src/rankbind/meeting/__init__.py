"""Agree on address, port and node layout. The only code that uses the network."""

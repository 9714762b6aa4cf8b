"""Become the command, with set_mempolicy denied as Docker's default profile denies it (x86-64)."""

import ctypes
import os
import struct
import sys

LOAD_NUMBER, IF_EQUAL, RETURN = 0x20, 0x15, 0x06
RULES = [
    (LOAD_NUMBER, 0, 0, 0),
    (IF_EQUAL, 0, 1, 238),
    (RETURN, 0, 0, 0x50001),
    (RETURN, 0, 0, 0x7FFF0000),
]
rules = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *rule) for rule in RULES))
program = struct.pack("HP", len(RULES), ctypes.addressof(rules))
assert ctypes.CDLL(None).prctl(22, 2, program, 0, 0) == 0  # PR_SET_SECCOMP, with a filter
os.execvp(sys.argv[1], sys.argv[1:])

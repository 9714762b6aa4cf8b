"""What to do about an Xid, the number under which NVIDIA's driver reports an error.

This follows the "immediate action" in NVIDIA's Xid catalogue of October 2025. An Xid that is in
neither `FAULTS` nor `IGNORED` is mentioned in a verdict, but does not count against the hardware.
For most of those the action is to restart the program. For the rest, such as NVLink 5's 144 to 150,
it depends on details that NVML's event lacks; the driver then says whether the GPU needs a reset.
"""

FALLEN_OFF, CONTAINED = 79, 94

# The GPU must be reset or repaired, or its host rebooted.
FAULTS = {
    46: "it has stopped processing",
    48: "its memory has a double-bit error",
    54: "its auxiliary power is not connected",
    62: "its micro-controller has halted",
    64: "it could not remap a faulty row of memory",
    74: "an NVLink has failed",
    78: "its virtual GPU could not start",
    FALLEN_OFF: "it has fallen off the bus",
    95: "its memory has an uncorrected error that has spread",
    109: "it timed out while switching contexts",
    110: "it has a security fault",
    119: "its system processor does not answer",
    120: "its system processor has failed",
    136: "one of its links could not be trained",
    140: "its memory has an error that it could not recover from",
    143: "it could not be initialised",
    151: "it could not rotate its keys",
    155: "an NVLink has gone down",
    156: "it has retired a faulty part",
    158: "it has timed out",
}

# Notices, and Xids that only accompany another one (45, 171 and 172).
IGNORED = frozenset(
    (14, 37, 38, 43, 44, 45, 63, 66, 67, 92, 93, 106, 107, 108, 121, 137, 141, 152, 153, 157)
) | {160, 161, 162, 163, 164, 165, 171, 172}

# The meanings of the commonest others.
OTHERS = {
    13: "a kernel has failed, which is usually a bug in the program",
    31: "a kernel has used an illegal address, which is usually a bug in the program",
    CONTAINED: "its memory had an uncorrected error, which it has contained",
}


def describe(gpu: str, xid: int) -> str:
    meaning = FAULTS.get(xid) or OTHERS.get(xid)
    return f"{gpu} reports Xid {xid}" + (f": {meaning}" if meaning else "")

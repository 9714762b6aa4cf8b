"""An `squeue` and an `srun` that answer from files, and log how they were called."""

import os

from rankbind.diagnose.inspect import remote

_SQUEUE = """#!/bin/sh
cd "${0%/*}"; echo "$*" >>squeue.log
cat listing; if [ -e later ]; then mv later listing; fi
"""
_SRUN = """#!/bin/sh
cd "${0%/*}"
for word; do
    case $word in --jobid=*) job=${word#*=};; --nodelist=*) hosts=${word#*=};; esac
done
echo "+ $job" >>srun.log
IFS=,
for host in $hosts; do
    if [ -e "$host.hangs" ]; then exec sleep 600; fi
    if [ ! -e "$job.$host" ]; then echo "srun: error: $host is down"; echo - >>srun.log; exit 1; fi
done
if [ -e seconds ]; then read -r seconds <seconds; sleep "$seconds"; fi
for host in $hosts; do cat "$job.$host"; done
echo - >>srun.log
"""


class PretendSlurm:
    def __init__(self, folder):
        self.folder = folder
        self.env = {"PATH": f"{folder}:/usr/bin:/bin"}
        for name, text in (("squeue", _SQUEUE), ("srun", _SRUN), ("listing", "")):
            (folder / name).write_text(text)
            (folder / name).chmod(0o755)

    def add(self, job, parts, silent=(), state="RUNNING", user="ada", uid=None):
        hosts = ",".join([*(part.host for part in parts), *silent])
        with open(self.folder / "listing", "a") as listing:
            print("job", job, uid or os.getuid(), state, job, user, hosts, file=listing)
        for part in parts:
            lines = remote.answer_lines(part.host, [part])
            (self.folder / f"{job}.{part.host}").write_text("".join(lines))

    def calls(self, program):
        lines = (self.folder / f"{program}.log").read_text().splitlines()
        return [line for line in lines if line != "-"]

    def most_at_once(self):
        running = most = 0
        for line in (self.folder / "srun.log").read_text().splitlines():
            running += -1 if line == "-" else 1
            most = max(most, running)
        return most

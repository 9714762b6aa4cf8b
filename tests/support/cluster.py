"""The test cluster of tests/lab/cluster, and how each launcher is spoken to on it."""

import os
import shlex
import signal
import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path

from . import local
from .needs import PROJECT, need, need_programs, need_root, need_two_cores

LAB = Path(os.environ.get("LAB_PREFIX", "/opt/rankbind-lab"))
_SCRIPT = PROJECT / "tests/lab/cluster"
_AS_ROOT = {"OMPI_ALLOW_RUN_AS_ROOT": 1, "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": 1}
_DAEMONS = (
    *("bash", "sleep", "sshd", "ps", "munged", "slurmd", "slurmctld", "slurmscriptd"),
    *("sge_qmaster", "sge_execd", "condor_master", "condor_collecto", "condor_negotiat"),
    *("condor_schedd", "condor_startd", "slurmd-wlm", "slurmctld-wlm"),
)
_MACHINE_FILES = tempfile.TemporaryDirectory()
NODES = ["node01", "node02", "node03"]


@dataclass(frozen=True)
class Mpi:
    program: str
    library: str
    variables: dict = field(default_factory=dict)

    @property
    def is_open_mpi(self):
        return "OMPI_ALLOW_RUN_AS_ROOT" in self.variables

    def command(self, *flags):
        need(
            os.path.exists(self.program), f"{self.program} is not installed (see tests/lab/install)"
        )
        variables = {**self.variables, "MPI4PY_LIBMPI": self.library}
        passed = ["-x", "MPI4PY_LIBMPI", "-x", "PATH"] if self.is_open_mpi else []
        return ["env", *(f"{k}={v}" for k, v in variables.items()), self.program, *passed, *flags]

    def on(self, hosts):
        """The command that puts rank N on hosts[N], in block or cyclic order."""
        slots = {host: hosts.count(host) for host in hosts}
        listed = ",".join(f"{host}:{count}" for host, count in slots.items())
        cyclic = hosts != sorted(hosts, key=hosts.index)
        if self.is_open_mpi:
            crowded = ["--bind-to", "none"] * (max(slots.values()) > 2)
            return self.command(
                "-n", len(hosts), "-H", listed, *["--map-by", "node"] * cyclic, *crowded
            )
        if cyclic or len(set(slots.values())) == 1:
            layout = ["-hosts", ",".join(slots), "-ppn", 1 if cyclic else slots[hosts[0]]]
        else:
            layout = ["-machinefile", Path(_MACHINE_FILES.name, listed)]
            layout[1].write_text(listed.replace(",", "\n") + "\n")
        return self.command("-n", len(hosts), *layout)


_INTEL = {"I_MPI_ROOT": LAB / "impi", "FI_PROVIDER": "tcp", "LD_LIBRARY_PATH": LAB / "impi/lib"}
_INTEL |= {"FI_PROVIDER_PATH": LAB / "impi/lib/libfabric"}
_DEBIAN = f"/usr/lib/{os.uname().machine}-linux-gnu"
MPIS = {
    "openmpi4": Mpi("/usr/bin/mpirun.openmpi", f"{_DEBIAN}/libmpi.so.40", _AS_ROOT),
    "openmpi5": Mpi(f"{LAB}/ompi5/bin/mpirun", f"{LAB}/ompi5/lib/libmpi.so.40", _AS_ROOT),
    # With MPICH 5's library. Debian's own hangs in one MPI_Finalize of five across hosts, even
    # without rankbind.
    "mpich4": Mpi("/usr/bin/mpiexec.mpich", f"{LAB}/mpich5/lib/libmpi.so.12"),
    "mpich5": Mpi(f"{LAB}/mpich5/bin/mpiexec", f"{LAB}/mpich5/lib/libmpi.so.12"),
    "intel": Mpi(f"{LAB}/impi/bin/mpiexec", f"{LAB}/impi/lib/libmpi.so.12", _INTEL),
}
LAUNCHERS = ["srun", *MPIS]
# Relatives of the above, which have a few tests of their own instead of a place in every matrix.
PRTERUN = Mpi(
    f"{LAB}/ompi5/bin/prterun",
    f"{LAB}/ompi5/lib/libmpi.so.40",
    {**_AS_ROOT, "PRTE_ALLOW_RUN_AS_ROOT": 1, "PRTE_ALLOW_RUN_AS_ROOT_CONFIRM": 1},
)
MVAPICH = Mpi(
    f"{LAB}/mvapich/bin/mpiexec",
    f"{LAB}/mvapich/lib/libmpi.so.12",
    {"LD_LIBRARY_PATH": LAB / "mvapich/lib"},
)


def launcher_on(name, hosts):
    if name != "srun":
        return MPIS[name].on(hosts)
    counts = {hosts.count(host) for host in hosts}
    if hosts != sorted(hosts) or len(counts) > 1:
        return ["srun", "-n", len(hosts), "-m", "arbitrary", "-w", ",".join(hosts)]
    per_node = counts.pop()
    nodes = ",".join(dict.fromkeys(hosts))
    return ["srun", "-w", nodes, f"--ntasks-per-node={per_node}", *["-c2"] * (per_node == 1)]


def shell(*command):
    return shlex.join(map(str, command))


def _with_status(folder, script):
    return f"({script}); echo $? > {folder}/status.tmp; mv {folder}/status.tmp {folder}/status"


class Cluster:
    def __init__(self, state, scheduler="slurm"):
        self._env = {
            "CLUSTER_STATE": state,
            "CLUSTER_SCHEDULER": scheduler,
            "LAB_PREFIX": LAB,
            "PATH": "/usr/sbin:/usr/bin:/sbin:/bin",
        }
        self._scheduler = scheduler
        self.state = Path(state)
        self._is_up = False

    def up(self):
        need_root()
        need_two_cores()
        need_programs("slurmctld", "slurmd", "munged", "sshd", "ip", "nft")
        if self._scheduler != "slurm":
            daemon = LAB / "trixie/usr/sbin/condor_master"
            need(daemon.exists(), "the second root is missing (see tests/lab/install)")
        if not self._is_up:
            local.succeeded(local.run(_SCRIPT, "up", env=self._env))
            self._is_up = True

    def down(self):
        if self._is_up:
            self._is_up = False
            local.succeeded(local.run(_SCRIPT, "down", env=self._env))

    def start(self, host, *command, env=None, **keywords):
        variables = {"PATH": f"{local.BIN}:/usr/sbin:/usr/bin:/sbin:/bin", **(env or {})}
        assignments = [f"{name}={value}" for name, value in variables.items()]
        return local.start(
            _SCRIPT, "run", host, "env", *assignments, *command, env=self._env, **keywords
        )

    def run(self, host, *command, **keywords):
        return local.finish(self.start(host, *command, **keywords))

    def sh(self, host, script):
        return local.succeeded(self.run(host, "bash", "-ec", script)).stdout

    def sbatch(self, folder, flags, script):
        """Submit, and return the job's id. Its output and status go to `folder`."""
        wrapped = _with_status(folder, script)
        command = ["sbatch", "--parsable", "-o", folder / "output", "--open-mode=append", *flags]
        return local.succeeded(self.run("login", *command, "--wrap", wrapped)).stdout.strip()

    def batch(self, folder, flags, script):
        self.sbatch(folder, flags, script)
        return self.wait_for_batch(folder)

    def qsub(self, folder, flags, script):
        """Run a Grid Engine job to its end, and return its output."""
        (folder / "job.sh").write_text(_with_status(folder, script) + "\n")
        output = ["-j", "y", "-o", folder / "output"]
        local.succeeded(self.run("login", "qsub", "-V", "-cwd", *output, *flags, folder / "job.sh"))
        return self.wait_for_batch(folder)

    def condor_submit(self, folder, slots, script):
        """Run a script in each slot of a parallel HTCondor job, and return their joined output."""
        (folder / "job.sh").write_text(_with_status("$1", script) + "\n")
        for slot in range(slots):
            (folder / f"slot{slot}").mkdir()
        settings = {
            "universe": "parallel",
            "machine_count": slots,
            "executable": "/bin/bash",
            "arguments": f"{folder}/job.sh {folder}/slot$(Node)",
            "output": f"{folder}/slot$(Node)/output",
            "error": f"{folder}/slot$(Node)/output",
            "should_transfer_files": "NO",
            "+ParallelShutdownPolicy": '"WAIT_FOR_ALL"',
        }
        lines = [f"{name} = {value}\n" for name, value in settings.items()]
        (folder / "job.sub").write_text("".join(lines) + "queue\n")
        local.succeeded(self.run("login", "/run/as-user", "condor_submit", folder / "job.sub"))
        return "".join(self.wait_for_batch(folder / f"slot{slot}") for slot in range(slots))

    def wait_for_batch(self, folder):
        local.wait_until((folder / "status").exists, "the batch job to end", 240)
        output = (folder / "output").read_text()
        assert (folder / "status").read_text() == "0\n", output
        return output

    def finish_requeued(self, job, folder):
        """Run a requeued job again, without Slurm's two minutes of delay."""
        local.wait_until(
            lambda: self.sh("login", f"squeue -h -j {job} -o %t").strip() == "PD", "the requeue"
        )
        (folder / "status").unlink(missing_ok=True)
        # Slurm dates credentials in whole seconds, and kills a job that restarts in the second in
        # which its last was revoked.
        revoked_by = int(time.time())
        local.wait_until(lambda: int(time.time()) > revoked_by + 1, "a later second")
        self.sh("login", f"scontrol update job={job} StartTime=now")
        return self.wait_for_batch(folder)

    def crash(self, host):
        """For good, with all its processes and its link."""
        os.kill(int((self.state / f"{host}.pid").read_text()), signal.SIGKILL)

    def leftovers(self):
        found = []
        for host in ("login", *NODES):
            init = (self.state / f"{host}.pid").read_text().strip()
            for pid in os.listdir(f"/proc/{init}/root/proc"):
                try:
                    stat = (
                        Path(f"/proc/{init}/root/proc/{pid}/stat").read_text()
                        if pid.isdigit()
                        else ""
                    )
                except OSError:
                    continue
                name, _, rest = stat.partition("(")[2].rpartition(") ")
                if stat and name not in _DAEMONS and rest[0] != "Z":
                    found.append(f"{host}: {name}")
        return found

    def after_test(self):
        """Whatever happened, nothing may be left running."""
        try:
            if self._is_up:
                local.wait_until(lambda: not self.leftovers(), "the job's processes to end", 30)
        except AssertionError as error:
            error.args = (*error.args, self.leftovers())
            self.down()
            raise


WITH_MPI = [*MPIS, "srun-pmix", "srun-pmi2"]


def mpi_launcher(name, hosts):
    """A launcher under which mpi4py finds a library that fits."""
    if name in MPIS:
        return MPIS[name].on(hosts)
    if name == "srun-pmix":
        return [
            "env",
            f"MPI4PY_LIBMPI={MPIS['openmpi4'].library}",
            *launcher_on("srun", hosts),
            "--mpi=pmix",
        ]
    return [
        "env",
        f"MPI4PY_LIBMPI={MPIS['mpich5'].library}",
        *launcher_on("srun", hosts),
        "--mpi=pmi2",
    ]

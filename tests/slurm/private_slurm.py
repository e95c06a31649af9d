"""A Slurm in a scratch folder, with its own munge: one node on the loopback, or one on each of some hosts."""

import contextlib
import getpass
import os
import shutil
import socket
import subprocess
import tempfile
import time
from pathlib import Path

PATH = os.environ["PATH"] + ":/usr/sbin"


def why_it_cannot_run():
    missing = [name for name in ("munged", "slurmctld", "slurmd", "sbatch") if not shutil.which(name, path=PATH)]
    if missing:
        return f"{', '.join(missing)} is not installed; tools/dev/install-packages test installs it"
    return None if os.geteuid() == 0 else "slurmd needs root"


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class PrivateSlurm(contextlib.ExitStack):
    def start(self, hosts=None):
        self.dir = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="slurm", ignore_cleanup_errors=True)))
        self.dir.chmod(0o755)
        self.hosts = hosts
        self.node = socket.gethostname().split(".")[0]
        self.on_head = hosts.on("head") if hosts else []
        if hosts:
            nodes = f"""SlurmctldHost=head
                TmpFS={hosts.local}
                SlurmdTimeout=10
                MessageTimeout=4
                PreemptType=preempt/partition_prio
                PreemptMode=CANCEL
                NodeName={",".join(hosts.names)} Sockets=1 CoresPerSocket=4 ThreadsPerCore=2 RealMemory=64000
                PartitionName=urgent Nodes=ALL PriorityTier=2"""
        else:
            nodes = f"""SlurmctldHost={self.node}(127.0.0.1)
                CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
                NodeName={self.node} NodeAddr=127.0.0.1 CPUs=16 RealMemory=64000"""
        self.environment = {key: value for key, value in os.environ.items() if not key.startswith(("SLURM", "SBATCH"))}
        self.environment |= {"SLURM_CONF": str(self.dir / "slurm.conf"), "PATH": PATH}
        (self.dir / "key").write_bytes(os.urandom(64))
        (self.dir / "key").chmod(0o600)
        (self.dir / "slurm.conf").write_text(f"""
            ClusterName=weft
            SlurmctldPort={free_port()}
            SlurmdPort={free_port()}
            SlurmUser={getpass.getuser()}
            AuthInfo=socket={self.dir}/munge,cred_expire=5
            StateSaveLocation={self.dir}/state
            SlurmdSpoolDir={self.dir}/spool-%n
            SlurmctldPidFile={self.dir}/slurmctld.pid
            SlurmdPidFile={self.dir}/slurmd-%n.pid
            ProctrackType=proctrack/linuxproc
            TaskPlugin=task/none
            SelectType=select/cons_tres
            SelectTypeParameters=CR_Core
            SchedulerParameters=sched_interval=1,batch_sched_delay=0
            SlurmdParameters=config_overrides
            ReturnToService=2
            {nodes}
            PartitionName=main Nodes=ALL Default=YES MaxTime=INFINITE State=UP
            """)
        self.daemon(
            "munged",
            "munged",
            "--foreground",
            "--force",
            *(
                f"--{name}={self.dir}/{file}"
                for name, file in (
                    ("socket", "munge"),
                    ("key-file", "key"),
                    ("pid-file", "munged.pid"),
                    ("seed-file", "seed"),
                )
            ),
        )
        self.wait_until(lambda: (self.dir / "munge").exists())
        self.daemon("slurmctld", *self.on_head, "slurmctld", "-D")
        for name in hosts.names if hosts else [self.node]:
            self.boot(name)
        self.wait_until(lambda: set(self.run("sinfo", "--noheader", "--format=%T", check=False).split()) == {"idle"})
        self.callback(self.cancel_all)
        return self

    def boot(self, name):
        self.daemon(name, *(self.hosts.on(name) if self.hosts else []), "slurmd", "-D")

    def daemon(self, name, *command):
        log = self.enter_context((self.dir / f"{name}.log").open("a"))
        process = self.enter_context(subprocess.Popen(command, stdout=log, stderr=log, env=self.environment))
        self.callback(process.terminate)

    def cancel_all(self):
        self.run("scancel", "--partition=main")
        self.wait_until(lambda: not self.queue())

    def run(self, *command, check=True, **options):
        done = subprocess.run(
            [*self.on_head, *map(str, command)],
            capture_output=True,
            text=True,
            timeout=60,
            **{"env": self.environment} | options,
        )
        if check and done.returncode != 0:
            raise AssertionError(f"{command}: {done.stderr}")
        return done.stdout.strip()

    def queue(self):
        return self.run("squeue", "--noheader", "--format=%i %T %r")

    def wait_until(self, condition, seconds=150):
        deadline = time.monotonic() + seconds
        while not condition():
            if time.monotonic() > deadline:
                raise TimeoutError("".join(log.read_text()[-1500:] for log in self.dir.glob("*.log")))
            time.sleep(0.05)

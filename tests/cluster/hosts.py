"""Several hosts on this machine. Each has its own name, network, shared memory and folder `local`, in namespaces.

They meet on a bridge in a further namespace, the head node's, so the machine's own network is left alone.
"""

import contextlib
import os
import shlex
import shutil
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

PATH = os.environ["PATH"] + ":/usr/sbin:/sbin"
NAMESPACES = ["--net", "--uts", "--mount", "--ipc"]
HEAD = "head"
BIN = Path(os.environ.get("WEFT_BIN", Path(__file__).resolve().parents[2] / "build" / "bin"))


def why_hosts_cannot_be_made() -> str | None:
    if missing := [name for name in ("ip", "unshare", "nsenter") if not shutil.which(name, path=PATH)]:
        return f"{', '.join(missing)} is not installed; tools/dev/install-packages test installs it"
    trial = "ip link add switch type bridge && ip link add near type veth peer far && mount -t tmpfs none /dev/shm"
    done = subprocess.run(
        ["unshare", *NAMESPACES, "sh", "-c", trial], capture_output=True, text=True, env=os.environ | {"PATH": PATH}
    )
    return f"there is no right to make namespaces: {done.stderr.strip()}" if done.returncode else None


def through_nfs(faults: Path) -> list[str]:
    """What goes before a rank's command, to give it the client of nfs_client.cpp."""
    return [
        "env",
        f"LD_PRELOAD={BIN.parent / 'tests' / 'libnfs_client.so'}",
        f"WEFT_MOCK={faults}",
    ]


def wait_until(condition: Callable[[], object], seconds: float = 60) -> None:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"nothing happened in {seconds} s")
        time.sleep(0.005)


class Hosts(contextlib.ExitStack):
    def start(self, names: Sequence[str] = ("alpha", "beta", "gamma")) -> "Hosts":
        self.names = list(names)
        self.dir = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="hosts", ignore_cleanup_errors=True)))
        self.local = self.dir / "local"
        self.local.mkdir()
        self.addresses = {name: f"10.77.0.{place}" for place, name in enumerate([HEAD, *names], 1)}
        lines = [f"{address} {name}\n" for name, address in self.addresses.items()]
        (self.dir / "hosts").write_text("127.0.0.1 localhost\n" + "".join(lines))
        self.holders: dict[str, int] = {}
        for name in self.addresses:
            self.make(name)
        cases = [f'{name}) exec {shlex.join(self.on(name))} sh -c "$*" ;;' for name in names]
        self.agent = self.dir / "agent"
        self.agent.write_text(
            "\n".join(["#!/bin/sh", '[ "$1" != -x ] || shift', "host=$1; shift", "case $host in", *cases, "esac", ""])
        )
        self.agent.chmod(0o755)
        self.is_mpich = "HYDRA" in subprocess.run(["mpirun", "--version"], capture_output=True, text=True).stdout
        return self

    def make(self, name: str) -> None:
        holder = self.enter_context(
            subprocess.Popen(
                ["unshare", *NAMESPACES, "sh", "-c", "echo; exec cat"], stdin=subprocess.PIPE, stdout=subprocess.PIPE
            )
        )
        assert holder.stdout and holder.stdout.readline()
        self.holders[name] = holder.pid
        self.callback(self.kill, name)
        if name == HEAD:
            self.shell(name, "ip link add eth0 type bridge")
        else:
            self.shell(
                HEAD,
                f"ip link add {name} type veth peer eth0 netns {holder.pid}\n" f"ip link set {name} master eth0 up",
            )
        self.shell(
            name,
            f"""hostname {name}
            ip link set lo up; ip address add {self.addresses[name]}/24 dev eth0; ip link set eth0 up
            mount --bind {self.dir}/hosts /etc/hosts; mount -t tmpfs none /dev/shm; mount -t tmpfs none {self.local}""",
        )

    def on(self, name: str) -> list[str]:
        """What goes before a command, to run it there."""
        enter = f"nsenter --target={self.holders[name]} {' '.join(NAMESPACES)}"
        return ["sh", "-c", f'exec {enter} env --chdir="$PWD" "$@"', "-"]

    def shell(self, name: str, script: str) -> None:
        subprocess.run([*self.on(name), "sh", "-ec", script], check=True, env=os.environ | {"PATH": PATH})

    def seen_from(self, name: str, path: Path) -> Path:
        return Path(f"/proc/{self.holders[name]}/root{path}")

    def processes(self, name: str, program: str = "") -> list[int]:
        """Those that were started on the host, and still run."""
        own = os.readlink(f"/proc/{self.holders[name]}/ns/uts")
        found = []
        for folder in Path("/proc").glob("[0-9]*"):
            with contextlib.suppress(OSError):
                if os.readlink(folder / "ns" / "uts") == own and program in ("", (folder / "comm").read_text().strip()):
                    found.append(int(folder.name))
        return sorted(set(found) - {self.holders[name]})

    def ranks(self) -> list[int]:
        return [rank for name in self.names for rank in self.processes(name, "weft-train")]

    def kill(self, name: str) -> None:
        while running := self.processes(name):
            for process in running:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(process, signal.SIGKILL)

    def link(self, name: str, is_up: bool) -> None:
        """A host that is cut off is not told so: its packets are only lost."""
        self.shell(HEAD, f"ip link set {name} {'master eth0' if is_up else 'nomaster'}")
        for host in self.addresses if is_up else ():
            self.shell(host, "ip neighbour flush all")

    @contextlib.contextmanager
    def stalled(self, name: str, folder: Path) -> Iterator[None]:
        """Covers a folder, for one host, with a mount whose server never answers."""
        with open("/dev/fuse", "r+b", buffering=0) as server:
            options = f"fd={server.fileno()},rootmode=40000,user_id=0,group_id=0"
            subprocess.run(
                [*self.on(name), "mount", "-ict", "fuse", "-o", options, "stalled", folder],
                check=True,
                pass_fds=[server.fileno()],
            )
            yield
        subprocess.run([*self.on(name), "umount", "-lc", folder], check=True)

    def mpirun(self, ranks_on_each: int = 1) -> list[str]:
        """It runs on the first host."""
        places = ",".join(f"{name}:{ranks_on_each}" for name in self.names)
        if self.is_mpich:
            options = ["-launcher", "ssh", "-launcher-exec", str(self.agent), "-hosts", places]
        else:
            options = ["--allow-run-as-root", "--mca", "plm_rsh_agent", str(self.agent), "--host", places]
        return [
            *self.on(self.names[0]),
            "env",
            "OMPI_MCA_pml=ob1",
            "OMPI_MCA_mpi_yield_when_idle=1",
            "mpirun",
            *options,
            "--bind-to",
            "none",
            "-np",
            str(ranks_on_each * len(self.names)),
        ]

"""Running weft's programs, and watching a run while it trains. WEFT_BIN names their folder."""
import contextlib
import json
import os
import signal
import subprocess
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

BIN = Path(os.environ.get("WEFT_BIN", Path(__file__).resolve().parents[2] / "build" / "bin")).resolve()
PATIENCE_SECONDS = 500  # for any one program


class Failure(Exception):
    """weft did not do what it should."""


def require(holds: bool, otherwise: str) -> None:
    if not holds:
        raise Failure(otherwise)


def flags(settings: dict[str, object]) -> list[str]:
    return [word for key, value in settings.items() for word in (f"--{key}", str(value))]


def run(*command: object, given: str = "") -> subprocess.CompletedProcess[str]:
    words = [str(word) for word in command]
    try:
        done = subprocess.run(words, input=given, capture_output=True, text=True, timeout=PATIENCE_SECONDS)
    except (OSError, subprocess.TimeoutExpired) as error:
        raise Failure(str(error)) from error
    require(done.returncode == 0, f"{Path(words[0]).name} exited with {done.returncode}:\n{done.stderr[-1500:]}")
    return done


def steps_of(folder: Path) -> list[dict]:
    """The metrics of a run that may be under way, without a line that is half written."""
    log = folder / "metrics.jsonl"
    return [json.loads(line) for line in log.read_text().split("\n")[:-1]] if log.exists() else []


@dataclass(frozen=True)
class Process:
    id: int
    parent: int
    session: int


def live_processes() -> set[Process]:
    """Those with a thread left. One whose first thread is a zombie can still hold a GPU."""
    found = set()
    for entry in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError):  # it has just gone
            state, parent, _, session = Path("/proc", entry, "stat").read_text().rpartition(")")[2].split()[:4]
            if state not in "ZX" or len(os.listdir(f"/proc/{entry}/task")) > 1:
                found.add(Process(int(entry), int(parent), int(session)))
    return found


def kill(process_id: int) -> None:
    with contextlib.suppress(ProcessLookupError):
        os.kill(process_id, signal.SIGKILL)


@dataclass(frozen=True)
class Training:
    process: subprocess.Popen
    folder: Path
    log: Path
    launched: float

    def said(self) -> str:
        return self.log.read_text(errors="replace")

    def children(self) -> list[int]:
        return sorted(other.id for other in live_processes() if other.parent == self.process.pid)

    def await_step(self, step: int) -> float:
        """Returns the seconds since the launch."""
        while True:
            has_ended, seconds = self.process.poll() is not None, time.monotonic() - self.launched
            if len(steps_of(self.folder)) >= step:
                return seconds
            if has_ended or seconds > PATIENCE_SECONDS:
                how = f"exited with {self.process.returncode}" if has_ended else f"took {seconds:.0f} s"
                raise Failure(f"the job {how} before step {step}:\n{self.said()[-1500:]}")
            time.sleep(0.005)


@contextlib.contextmanager
def training(command: Sequence[object], folder: Path) -> Iterator[Training]:
    """Starts a job in that output.dir. Whatever is left of it at the end is killed, and so saves nothing."""
    log, launched = folder.with_suffix(".log"), time.monotonic()
    words = [str(word) for word in (*command, "--output.dir", folder)]
    with log.open("w") as output, subprocess.Popen(words, stdin=subprocess.DEVNULL, stdout=output,
                                                   stderr=subprocess.STDOUT) as process:
        job = Training(process, folder, log, launched)
        try:
            yield job
        finally:
            for child in job.children() if process.poll() is None else []:
                kill(child)
            process.kill()

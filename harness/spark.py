"""A Spark standalone cluster on loopback, with two workers of one core each."""

import contextlib
import os
import shutil
import signal
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Self

from harness.client import Client
from harness.servers import ROOT, free_port

SPARK = ROOT / ".tools/spark"
_LOOPBACK = "127.0.0.1"
_SETTINGS = {
    "spark.driver.host": _LOOPBACK,
    "spark.driver.bindAddress": _LOOPBACK,
    "spark.master.rest.enabled": "false",
    "spark.ui.enabled": "false",
    "spark.ui.showConsoleProgress": "false",
}


def is_installed() -> bool:
    return (SPARK / ".installed").exists()


def members(leader: int) -> list[int]:
    """The live processes of a session, which has those of all its process groups."""
    found = []
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError):
            state, _, _, session, *_ = stat.read_text().rpartition(")")[2].split()
            if int(session) == leader and state != "Z":
                found.append(int(stat.parent.name))
    return found


def kill_with_children(leader: subprocess.Popen[bytes]) -> None:
    """As if its machine had failed."""
    while left := members(leader.pid):
        for process in left:
            with contextlib.suppress(ProcessLookupError):
                os.kill(process, signal.SIGKILL)
    leader.wait()


class Spark:
    def __init__(self) -> None:
        self.folder = Path(tempfile.mkdtemp(prefix="precis-"))
        self.port, self.page_port = free_port(), free_port()
        self.url = f"spark://{_LOOPBACK}:{self.port}"
        self.daemons: list[subprocess.Popen[bytes]] = []

    def environment(self, settings: dict[str, str] | None = None) -> dict[str, str]:
        """For a program that calls spark-submit."""
        configuration = Path(tempfile.mkdtemp(dir=self.folder))
        lines = (f"{name} {value}\n" for name, value in (_SETTINGS | (settings or {})).items())
        (configuration / "spark-defaults.conf").write_text("".join(lines))
        return os.environ | {
            "PATH": f"{SPARK}/bin:{os.environ['PATH']}",
            "JAVA_HOME": f"{SPARK}/lib/jvm",
            "PYSPARK_PYTHON": f"{SPARK}/bin/python",
            "SPARK_CONF_DIR": str(configuration),
            "SPARK_LOCAL_DIRS": str(self.folder),
            "SPARK_LOCAL_IP": _LOOPBACK,
            # The master and the workers do too little to gain from the optimising compiler.
            "SPARK_DAEMON_JAVA_OPTS": "-XX:TieredStopAtLevel=1",
        }

    def _launch(self, role: str, host: str, *arguments: str) -> None:
        command = [f"{SPARK}/bin/spark-class", f"org.apache.spark.deploy.{role}", "--host", host, *arguments]
        with (self.folder / "log").open("ab") as log:
            self.daemons.append(
                subprocess.Popen(command, env=self.environment(), stdout=log, stderr=log, start_new_session=True)
            )

    def _await_workers(self, count: int) -> None:
        deadline = time.monotonic() + 300
        while all(daemon.poll() is None for daemon in self.daemons) and time.monotonic() < deadline:
            with (
                contextlib.suppress(OSError, ValueError),
                contextlib.closing((page := Client(self.page_port)).connection),
            ):
                if page.get("/json/").json()["aliveworkers"] >= count:
                    return
            time.sleep(0.1)
        raise RuntimeError(f"Spark did not start:\n{(self.folder / 'log').read_text()}")

    def fill(self) -> None:
        """Starts the workers that are missing."""
        while len(self.daemons) < 3:
            ports = ["--port", str(free_port()), "--webui-port", str(free_port())]
            work = tempfile.mkdtemp(dir=self.folder)
            # Spark speculates only on another host.
            host = f"127.0.0.{len(self.daemons)}"
            self._launch("worker.Worker", host, *ports, "--cores", "1", "--memory", "2g", "--work-dir", work, self.url)
        self._await_workers(2)

    def kill_a_worker(self) -> None:
        kill_with_children(self.daemons.pop())

    def __enter__(self) -> Self:
        try:
            self._launch("master.Master", _LOOPBACK, "--port", str(self.port), "--webui-port", str(self.page_port))
            self._await_workers(0)
            self.fill()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        for daemon in self.daemons:
            kill_with_children(daemon)
        shutil.rmtree(self.folder)


class Conversation:
    """A program that is sent one line at a time, and answers each with one."""

    def __init__(self, command: list[str | Path], environment: dict[str, str]) -> None:
        self.errors = tempfile.NamedTemporaryFile(prefix="precis-")  # noqa: SIM115
        pipe = subprocess.PIPE
        self.process = subprocess.Popen(
            command, env=environment, stdin=pipe, stdout=pipe, stderr=self.errors, start_new_session=True
        )

    @property
    def log(self) -> str:
        return Path(self.errors.name).read_text(errors="replace")

    def send(self, line: str) -> None:
        assert self.process.stdin
        self.process.stdin.write(line.encode() + b"\n")
        self.process.stdin.flush()

    def receive(self) -> bytes:
        assert self.process.stdout
        if not (line := self.process.stdout.readline()):
            raise RuntimeError(f"{self.process.args!r} has ended:\n{self.log[-3000:]}")
        return line

    def ask(self, line: str) -> bytes:
        self.send(line)
        return self.receive()

    def finish(self) -> int:
        self.process.communicate(timeout=300)
        return self.process.returncode

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        kill_with_children(self.process)
        self.errors.close()

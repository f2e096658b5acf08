"""Starts Prometheus, VictoriaMetrics and precis on loopback, each in a folder of its own."""

import contextlib
import itertools
import json
import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

from harness import remote_write
from harness.client import Client, Headers, Reply

ROOT = Path(__file__).resolve().parent.parent
PRECIS = Path(os.environ.get("PRECIS", ROOT / "build/release/precis"))
VICTORIA_METRICS = ROOT / ".tools/peers/victoria-metrics"
NODE_EXPORTER = ROOT / ".tools/peers/node-exporter"
PROMETHEUS = {
    "2.34": ROOT / ".env/bin/prometheus",
    "2.53": ROOT / ".tools/peers/prometheus-2.53",
    "3": ROOT / ".tools/peers/prometheus-3",
}


def newest_prometheus() -> str:
    return [version for version, program in PROMETHEUS.items() if program.exists()][-1]


# Below the ports that the kernel gives to outgoing connections, and apart for each test worker: a port that is found
# free must stay so until its server binds it, and while that server restarts.
_WORKER = int(os.environ.get("PYTEST_XDIST_WORKER", "gw9").removeprefix("gw")) % 10
_PORTS = itertools.islice(
    itertools.cycle(range(12_000 + 2000 * _WORKER, 14_000 + 2000 * _WORKER)), os.getpid() * 97 % 2000, None
)


def free_port() -> int:
    while True:
        with socket.socket() as probe, contextlib.suppress(OSError):
            probe.bind(("127.0.0.1", port := next(_PORTS)))
            return port


class Server(Client):
    """A child process, and a client of it."""

    ready_path = "/-/ready"

    def __init__(self) -> None:
        self.port = free_port()
        super().__init__(self.port)
        self.address = f"127.0.0.1:{self.port}"
        self.url = f"http://{self.address}"
        self.folder = Path(tempfile.mkdtemp(prefix="precis-"))

    def command(self) -> Sequence[str | Path]:
        raise NotImplementedError

    def start(self) -> None:
        with (self.folder / "log").open("ab") as log:
            self.process = subprocess.Popen(self.command(), stdout=log, stderr=log, cwd=self.folder)
        deadline = time.monotonic() + 120
        while self.process.poll() is None and time.monotonic() < deadline:
            try:
                if self.get(self.ready_path).status == 200:
                    return
            except OSError:
                pass
            time.sleep(0.02)
        self.process.kill()
        raise RuntimeError(f"{self.command()[0]} did not start:\n{self.log}")

    def stop(self, how: signal.Signals = signal.SIGTERM) -> int:
        self.connection.close()
        self.process.send_signal(how)
        return self.process.wait(120)

    def close(self) -> None:
        self.stop(signal.SIGKILL)

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
        shutil.rmtree(self.folder)

    @property
    def log(self) -> str:
        return (self.folder / "log").read_text(errors="replace")

    def metric(self, prefix: str, page: str = "/metrics") -> float:
        """The sum of the server's own series whose lines begin with `prefix`."""
        lines = self.get(page).body.decode().splitlines()
        return sum(float(line.rsplit(" ", 1)[1]) for line in lines if line.startswith(prefix))

    def cpu_seconds(self) -> float:
        threads = Path(f"/proc/{self.process.pid}/task").glob("*/schedstat")
        return sum(int(thread.read_text().split()[0]) for thread in threads) / 1e9

    def resident_bytes(self) -> int:
        return int(Path(f"/proc/{self.process.pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


class Prometheus(Server):
    def __init__(self, version: str, *flags: str, config: Mapping[str, Any] | None = None) -> None:
        super().__init__()
        self.version, self.flags = version, flags
        self.configure(config or {})

    def configure(self, config: Mapping[str, Any]) -> None:
        (self.folder / "prometheus.yml").write_text(json.dumps(config))

    def command(self) -> Sequence[str | Path]:
        return [
            PROMETHEUS[self.version],
            "--config.file=prometheus.yml",
            "--storage.tsdb.path=data",
            f"--web.listen-address={self.address}",
            "--web.enable-remote-write-receiver",
            "--web.enable-admin-api",
            "--web.enable-lifecycle",
            *self.flags,
        ]

    def write(self, *series: remote_write.Series) -> None:
        """Writes (labels, samples) in half-hour slices, since Prometheus refuses what lies an hour behind."""
        slices: dict[float, dict[int, list[tuple[float, float]]]] = defaultdict(lambda: defaultdict(list))
        for index, (_, samples) in enumerate(series):
            for sample in samples:
                slices[sample[0] // 1800][index].append(sample)
        for _, rows in sorted(slices.items()):
            encoded = (remote_write.encode_series(series[index][0], samples) for index, samples in rows.items())
            remote_write.send(self, b"".join(encoded))

    def settle(self) -> None:
        """Waits until the blocks that a bulk load calls for have been written and merged."""
        names = (
            "compactions_total",
            "blocks_loaded",
            "head_truncations_total",
            "compaction_populating_block",
        )
        before = None
        while (now := [self.metric(f"prometheus_tsdb_{name}") for name in names]) != before or now[-1]:
            before = now
            time.sleep(1)


class VictoriaMetrics(Server):
    ready_path = "/health"

    def __init__(self, *flags: str) -> None:
        super().__init__()
        self.flags = flags

    def write(self, *series: remote_write.Series) -> None:
        remote_write.send(self, b"".join(remote_write.encode_series(*one) for one in series))

    def cache_resets(self) -> float:
        return self.metric("vm_rollup_result_cache_resets_total")

    def settle(self, resets_before: float = 0) -> None:
        """After a write of old samples: waits until they can be queried, and the cache has been reset for them."""
        deadline = time.monotonic() + 120
        while self.get("/internal/force_flush") and self.cache_resets() <= resets_before:
            if time.monotonic() > deadline:
                raise RuntimeError("VictoriaMetrics did not reset its cache")
            time.sleep(0.2)

    def merge(self) -> None:
        """Does now what it would have done in the background over the hours that were loaded."""
        self.get("/internal/force_merge")
        time.sleep(1)
        while self.metric("vm_active_force_merges"):
            time.sleep(1)

    def command(self) -> Sequence[str | Path]:
        return [
            VICTORIA_METRICS,
            "-storageDataPath=data",
            f"-httpListenAddr={self.address}",
            *self.flags,
        ]


class NodeExporter(Server):
    ready_path = "/"

    def command(self) -> Sequence[str | Path]:
        collectors = [f"--collector.{name}" for name in ("disable-defaults", "cpu", "loadavg", "meminfo", "stat")]
        return [NODE_EXPORTER, f"--web.listen-address={self.address}", *collectors]


class Precis(Server):
    ready_path = "/precis/ready"

    def __init__(self, upstream: str | None, *flags: str, workload: Mapping[str, Any] | None = None) -> None:
        super().__init__()
        self.flags = [*(["--upstream", upstream] if upstream else ["--data-dir", "data"]), *flags]
        if workload is not None:
            self.declare(workload)
            self.flags += ["--workload", "workload.json"]

    def declare(self, workload: Mapping[str, Any]) -> None:
        (self.folder / "workload.json").write_text(json.dumps(workload))

    def restart(self, how: signal.Signals = signal.SIGTERM) -> None:
        if (status := self.stop(how)) not in (0, -signal.SIGKILL):
            raise RuntimeError(f"precis exited with {status}:\n{self.log}")
        self.start()

    def push(self, *series: remote_write.Series, version: int = 1, headers: Headers | None = None) -> Reply:
        return remote_write.post(self, "/precis/write", remote_write.encode(series, version), version, headers)

    def command(self) -> Sequence[str | Path]:
        return [PRECIS, "serve", "--listen", self.address, *self.flags]

    def metric(self, prefix: str, page: str = "/precis/metrics") -> float:
        return super().metric(prefix, page)

    def close(self) -> None:
        """A crash or a sanitizer's report shows as the exit status."""
        if (status := self.stop()) != 0:
            raise RuntimeError(f"precis exited with {status}:\n{self.log}")

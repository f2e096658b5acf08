"""Twenty clients on sliding dashboards: precis in front of Prometheus, beside VictoriaMetrics with its cache."""

import collections
import contextlib
import functools
import re
import selectors
import socket
import sys
import time
import urllib.parse
from dataclasses import dataclass

from bench import report
from bench.stage import ask_all, loaded_stage
from harness.client import Query
from harness.fleet import DAY, PANELS, dashboard
from harness.servers import Server

CLIENTS, SERIES = 20, 1000
# A whole step of the 24 h dashboard, so that both slide.
SECONDS = 60
REQUESTS_IN_ROUND = 2 * len(PANELS)
HEAD = re.compile(rb"HTTP/1.1 (\d+).*?\r\n\r\n", re.DOTALL)
LENGTH = re.compile(rb"Content-Length: (\d+)")
EXECUTION = re.compile(rb"X-Precis-Execution: (\w+)")
LAST_CHUNK = b"\r\n0\r\n\r\n"


def panels(now: float) -> list[Query]:
    return [*dashboard(now, DAY, 60), *dashboard(now, 3600, 15)]


@functools.lru_cache(maxsize=1)
def requests_at(second: int) -> list[bytes]:
    head = (
        "POST {} HTTP/1.1\r\nHost: 127.0.0.1\r\nAccept-Encoding: gzip\r\n"
        "Content-Type: application/x-www-form-urlencoded\r\nContent-Length: {}\r\n\r\n"
    )
    forms = ((query.path, urllib.parse.urlencode(query.parameters)) for query in panels(second))
    return [(head.format(path, len(form)) + form).encode() for path, form in forms]


@dataclass
class Viewer:
    """Asks for the next panel as soon as it has the last. It only finds the end of a reply, since Python's own HTTP
    client would take longer than precis does."""

    connection: socket.socket
    asked: int
    execution: str | None = None
    """Unset until the reply's header is in."""
    missing: int | None = None
    """Unset for a reply in chunks."""
    seen: bytes = b""

    def ask(self) -> None:
        self.asked, self.execution, self.seen = self.asked + 1, None, b""
        self.connection.sendall(requests_at(int(time.time()))[self.asked % REQUESTS_IN_ROUND])

    def receive(self, buffer: memoryview) -> bool:
        """Says whether the reply is whole."""
        piece = buffer[: self.connection.recv_into(buffer)]
        if not piece:
            raise SystemExit("a server closed a connection")
        if self.execution is None:
            head = HEAD.match(self.seen + bytes(piece[:2048]))
            if not head:
                self.seen += piece
                return False
            if head[1] != b"200":
                raise SystemExit(f"a query failed: {head.string[:500]!r}")
            length, execution = LENGTH.search(head[0]), EXECUTION.search(head[0])
            self.execution = execution[1].decode() if execution else ""
            self.missing = int(length[1]) + head.end() - len(self.seen) if length else None
        if self.missing is None:
            self.seen = (self.seen + bytes(piece[-len(LAST_CHUNK) :]))[-len(LAST_CHUNK) :]
            return self.seen == LAST_CHUNK
        self.missing -= len(piece)
        return self.missing == 0


def load(name: str, server: Server) -> collections.Counter[str | None]:
    """Counts the replies of a run by their execution."""
    ask_all(server, panels(time.time()))
    replies: collections.Counter[str | None] = collections.Counter()
    buffer = memoryview(bytearray(1 << 20))
    with contextlib.ExitStack() as stack:
        waiting = stack.enter_context(selectors.DefaultSelector())
        for number in range(CLIENTS):
            viewer = Viewer(stack.enter_context(socket.create_connection(("127.0.0.1", server.port))), number)
            waiting.register(viewer.connection, selectors.EVENT_READ, viewer)
            viewer.ask()
        own_cpu, deadline = time.thread_time(), time.monotonic() + SECONDS
        while time.monotonic() < deadline:
            for key, _ in waiting.select(1):
                if key.data.receive(buffer):
                    replies[key.data.execution] += 1
                    key.data.ask()
    print(f"The clients of {name} took {(time.thread_time() - own_cpu) / SECONDS:.0%} of a core.", file=sys.stderr)
    return replies


def run() -> None:
    with loaded_stage(SERIES) as stage, stage.precis() as precis:
        with stage.live_writes():
            time.sleep(7)  # Catching up may reset VictoriaMetrics's cache once more.
            theirs, ours = load("VictoriaMetrics", stage.victoria), load("precis", precis)
        if ours["summary"] < 0.99 * ours.total():
            raise SystemExit(f"not every query was answered from stored state: {dict(ours)}")
        now = stage.catch_up()
        time.sleep(1.1)
        report.require_same(ask_all(precis, panels(now)), ask_all(stage.prometheus, panels(now)))
    gain = ours.total() / theirs.total()
    rates = [f"{replies.total() / SECONDS:,.0f} a second" for replies in (ours, theirs)]
    case = f"Queries of {CLIENTS} clients on sliding dashboards"
    report.row(case, SERIES, rates[0], f"VictoriaMetrics {rates[1]}", f"{gain:.1f}x", "5x", gain >= 5)

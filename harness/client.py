"""A keep-alive client for Prometheus's HTTP API."""

import gzip
import http.client
import json
import time
import urllib.parse
from collections.abc import Mapping
from dataclasses import dataclass
from email.message import Message
from typing import Any

Headers = Mapping[str, str]
STRICT = {"X-Precis-Mode": "strict"}
FORWARD = {"X-Precis-Mode": "raw"}
GZIP = {"Accept-Encoding": "gzip"}


@dataclass(frozen=True)
class Query:
    """An instant query at `end`, or with a `step`, a range query over the `span` seconds before `end`."""

    promql: str
    end: float
    span: float = 0
    step: float | None = None

    @property
    def path(self) -> str:
        return "/api/v1/query" if self.step is None else "/api/v1/query_range"

    @property
    def parameters(self) -> dict[str, str]:
        if self.step is None:
            return {"query": self.promql, "time": f"{self.end:.3f}"}
        start = self.end - self.span
        return {
            "query": self.promql,
            "start": f"{start:.3f}",
            "end": f"{self.end:.3f}",
            "step": str(self.step),
        }


@dataclass(frozen=True)
class Reply:
    status: int
    headers: Message
    wire: bytes
    seconds: float
    """From sending the request to receiving the last byte, before any decompression."""

    @property
    def body(self) -> bytes:
        return gzip.decompress(self.wire) if self.headers["Content-Encoding"] == "gzip" else self.wire

    def json(self) -> Any:
        return json.loads(self.body)

    @property
    def execution(self) -> str | None:
        return self.headers["X-Precis-Execution"]

    @property
    def reason(self) -> str:
        return self.headers["X-Precis-Forward-Reason"] or ""

    @property
    def pieces(self) -> dict[str, int]:
        counts = (part.split("=") for part in self.headers["X-Precis-Pieces"].split(", "))
        return {name: int(count) for name, count in counts}


class Client:
    def __init__(self, port: int, timeout: float = 300) -> None:
        self.connection = http.client.HTTPConnection("127.0.0.1", port, timeout=timeout)

    def request(
        self,
        method: str,
        target: str,
        body: bytes | None = None,
        headers: Headers | None = None,
    ) -> Reply:
        try:
            return self._exchange(method, target, body, headers or {})
        except (
            BrokenPipeError,
            ConnectionResetError,
        ):  # The server closed an idle connection, or restarted.
            return self._exchange(method, target, body, headers or {})

    def get(self, target: str, headers: Headers | None = None) -> Reply:
        return self.request("GET", target, headers=headers)

    def ask(self, query: Query, headers: Headers | None = None, **parameters: str) -> Reply:
        """Posts a form, as Grafana does."""
        body = urllib.parse.urlencode(query.parameters | parameters).encode()
        form = {"Content-Type": "application/x-www-form-urlencoded"}
        return self.request("POST", query.path, body, {**form, **(headers or {})})

    def _exchange(self, method: str, target: str, body: bytes | None, headers: Headers) -> Reply:
        began = time.perf_counter()
        try:
            self.connection.request(method, target, body, dict(headers))
            response = self.connection.getresponse()
            wire = response.read()
        except Exception:
            self.connection.close()
            raise
        return Reply(response.status, response.headers, wire, time.perf_counter() - began)

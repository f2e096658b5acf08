"""Remote write into precis with no upstream, beside VictoriaMetrics: samples for each CPU-second, and memory."""

import math
import time
from collections.abc import Iterator

import numpy as np

from bench import report
from harness import remote_write
from harness.client import Query
from harness.compare import difference
from harness.servers import Precis, Server, VictoriaMetrics

BATCH = 2000
INTERVAL = 15
NAMES = [f"service_{kind}_total" for kind in ("requests", "errors", "bytes", "retries", "timeouts")]
# Each size runs for long enough that precis compresses samples, builds panes and writes checkpoints.
SCRAPES = {100_000: 120, 1_000_000: 40}


def labels_of(number: int) -> bytes:
    target = number // 200
    return remote_write.encode_labels(
        {
            "__name__": NAMES[number // 40 % len(NAMES)],
            "job": f"job-{target % 20}",
            "instance": f"10.{target // 250}.{target % 250}.7:9100",
            "namespace": f"team-{target % 7}",
            "handler": f"/api/v2/resource-{number % 40 // 4}",
            "code": ("200", "400", "404", "500")[number % 4],
        }
    )


def scrapes(series: int, first: int) -> Iterator[bytes]:
    """Counters with one sample a series in each request, as Prometheus sends them."""
    size = remote_write.encode_samples([0], [0]).nbytes
    # Only the sample at the end of each series differs from one scrape to the next.
    rows = [remote_write.field(1, labels_of(number) + bytes(size)) for number in range(series)]
    message = np.frombuffer(bytearray().join(rows), np.uint8)
    ends = np.cumsum([0, *map(len, rows)])
    chance = np.random.default_rng(1)
    values = np.zeros(series)
    offsets = np.arange(series) // 200 * 7 % 1000 + 1
    for scrape in range(SCRAPES[series]):
        values += chance.integers(0, 50, series)
        samples = remote_write.encode_samples((first + scrape * INTERVAL) * 1000 + offsets, values)
        message[ends[1:, None] + np.arange(-size, 0)] = samples.view(np.uint8).reshape(-1, size)
        for at in range(0, series, BATCH):
            yield remote_write.compress(message[ends[at] : ends[at + BATCH]].tobytes())


def run_at(series: int) -> None:
    span = SCRAPES[series] * INTERVAL
    end = math.floor(time.time() / 300) * 300 - 300
    texts = [f"sum by (job) (sum_over_time({name}[1h]))" for name in NAMES]
    workload = {
        "queries": [{"promql": text, "every": "5m"} for text in texts],
        "sources": {name: {"series": series // len(NAMES), "labels": {"job": 20}} for name in NAMES},
        "deployment": {"raw_data_retained": False},
    }
    with Precis(None, "--memory-limit", "4GiB", workload=workload) as precis, VictoriaMetrics() as victoria:
        servers: list[Server] = [precis, victoria]
        idle = [(server.cpu_seconds(), server.resident_bytes()) for server in servers]
        peaks = [0, 0]
        for body in scrapes(series, end - span):
            for place, server in enumerate(servers):
                reply = server.request("POST", "/api/v1/write", body, remote_write.headers_for(1))
                if reply.status != 204:
                    raise SystemExit(f"a write was refused: {reply.body!r}")
                peaks[place] = max(peaks[place], server.resident_bytes())
        victoria.get("/internal/force_flush")
        rates = [
            series * SCRAPES[series] / (one.cpu_seconds() - cpu) for one, (cpu, _) in zip(servers, idle, strict=True)
        ]
        sizes = [(peak - resident) / series for peak, (_, resident) in zip(peaks, idle, strict=True)]
        for query in (Query(text, end) for text in texts):
            reply = precis.ask(query)
            if mismatch := difference(reply, victoria.ask(query, nocache="1")) or reply.execution != "summary":
                raise SystemExit(f"precis did not answer {query.promql} from panes as VictoriaMetrics does: {mismatch}")

    ours, theirs = (f"{rate / 1e6:.2f}M" for rate in rates)
    gain = rates[0] / rates[1]
    report.row(
        "Ingest, samples a CPU-second", series, ours, f"VictoriaMetrics {theirs}", f"{gain:.1f}x", "2x", gain >= 2
    )
    ours, theirs = (f"{size:,.0f} B" for size in sizes)
    gain = sizes[1] / sizes[0]
    report.row(
        "Ingest, peak memory a series", series, ours, f"VictoriaMetrics {theirs}", f"{gain:.1f}x", "1x", gain >= 1
    )


def run() -> None:
    for series in SCRAPES:
        run_at(series)

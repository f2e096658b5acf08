"""Encodes samples as remote write, fast enough to load a day of 20,000 series."""

import struct
from collections.abc import Iterable, Mapping, Sequence

import cramjam
import numpy as np
from numpy.typing import ArrayLike, NDArray

from harness.client import Client, Headers, Reply

Labels = Mapping[str, str]
Series = tuple[Labels, Iterable[tuple[float, float]]]
STALE: float = struct.unpack("<d", struct.pack("<Q", 0x7FF0000000000002))[0]

# One Sample field. Timestamps are padded to six varint bytes, which protobuf allows, so that every record has one size.
_SAMPLE = np.dtype([("head", "S3"), ("value", "<f8"), ("tag", "u1"), ("time", "u1", 6)])


def varint(number: int) -> bytes:
    encoded = bytearray()
    while number > 0x7F:
        encoded.append(number & 0x7F | 0x80)
        number >>= 7
    return bytes([*encoded, number])


def field(number: int, payload: bytes) -> bytes:
    return varint(number << 3 | 2) + varint(len(payload)) + payload


def encode_labels(labels: Labels) -> bytes:
    return b"".join(
        field(1, field(1, name.encode()) + field(2, value.encode())) for name, value in sorted(labels.items())
    )


def encode_samples(times_ms: ArrayLike, values: ArrayLike) -> NDArray[np.void]:
    records = np.empty(np.shape(values), _SAMPLE)
    records["head"], records["value"], records["tag"] = b"\x12\x10\x09", values, 0x10
    times = np.asarray(times_ms, np.int64)
    for place in range(6):
        records["time"][..., place] = times >> 7 * place & 0x7F | (0x80 if place < 5 else 0)
    return records


def encode_rows(labels: Sequence[bytes], times_ms: ArrayLike, values: ArrayLike, version: int = 1) -> bytes:
    """One series for each entry of `labels`, with its row of `times_ms` and of `values`."""
    rows = zip(labels, encode_samples(times_ms, values), strict=True)
    return b"".join(field(1 if version == 1 else 5, name + row.tobytes()) for name, row in rows)


def encode_series(labels: Labels, samples: Iterable[tuple[float, float]]) -> bytes:
    """Samples are (seconds, value)."""
    times, values = zip(*samples, strict=True)
    return encode_rows([encode_labels(labels)], [[round(time * 1000) for time in times]], [values])


def encode_native_histogram(labels: Labels, seconds: float, small: int = 2, large: int = 0) -> bytes:
    """A histogram of `small` observations in its zero bucket and `large` between 1 and 2."""
    histogram = b"\x08" + varint(small + large) + b"\x19" + struct.pack("<d", 1.5 * large) + b"\x30" + varint(small)
    histogram += field(11, b"\x08\x02\x10\x01") + field(12, varint(2 * large))
    return field(1, encode_labels(labels) + field(4, histogram + b"\x78" + varint(round(seconds * 1000))))


def encode(series: Iterable[Series], version: int) -> bytes:
    if version == 1:
        return b"".join(encode_series(*one) for one in series)
    symbols = {"": 0}
    rows = []
    for labels, samples in series:
        references = (symbols.setdefault(text, len(symbols)) for label in sorted(labels.items()) for text in label)
        times, values = zip(*samples, strict=True)
        packed = field(1, b"".join(map(varint, references)))
        rows.append(encode_rows([packed], [[round(time * 1000) for time in times]], [values], version))
    return b"".join([*(field(4, symbol.encode()) for symbol in symbols), *rows])


def compress(request: bytes) -> bytes:
    return bytes(cramjam.snappy.compress_raw(request))


def headers_for(version: int) -> dict[str, str]:
    return {
        "Content-Type": "application/x-protobuf" + ("" if version == 1 else ";proto=io.prometheus.write.v2.Request"),
        "Content-Encoding": "snappy",
        "X-Prometheus-Remote-Write-Version": "0.1.0" if version == 1 else "2.0.0",
    }


def post(client: Client, path: str, request: bytes, version: int = 1, headers: Headers | None = None) -> Reply:
    return client.request("POST", path, compress(request), {**headers_for(version), **(headers or {})})


def send(client: Client, request: bytes) -> None:
    reply = post(client, "/api/v1/write", request)
    if reply.status != 204:
        raise RuntimeError(f"remote write was refused with {reply.status}: {reply.body!r}")

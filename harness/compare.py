"""Compares two replies of the query API as parsed numbers."""

import math
from typing import Any

from harness.client import Reply

# Sums may be added in another order.
RELATIVE_TOLERANCE = 1e-9


def _points(series: Any) -> list[list[Any]]:
    single = [series[key] for key in ("value", "histogram") if key in series]
    return [*single, *series.get("values", []), *series.get("histograms", [])]


def _same_value(got: Any, wanted: Any) -> bool:
    if got == wanted or type(got) is not type(wanted):
        return bool(got == wanted)
    if isinstance(got, dict):  # A native histogram.
        return got.keys() == wanted.keys() and all(_same_value(got[key], wanted[key]) for key in got)
    if isinstance(got, list):
        return len(got) == len(wanted) and all(map(_same_value, got, wanted))
    return math.isclose(float(got), float(wanted), rel_tol=RELATIVE_TOLERANCE)


def _series_difference(got: Any, wanted: Any) -> str | None:
    if got == wanted:
        return None
    if got["metric"] != wanted["metric"]:
        return f"series {got['metric']} stands where {wanted['metric']} should"
    for (time, value), (wanted_time, wanted_value) in zip(_points(got), _points(wanted), strict=False):
        if time != wanted_time or not _same_value(value, wanted_value):
            return f"{got['metric']} has {value} at {time}, not {wanted_value} at {wanted_time}"
    if len(_points(got)) != len(_points(wanted)):
        return f"{got['metric']} has {len(_points(got))} points, not {len(_points(wanted))}"
    return None


def difference(reply: Reply, reference: Reply) -> str | None:
    """The first way in which `reply` departs from a successful `reference`, if any."""
    if reply.status != 200 or reference.status != 200:
        return f"status {reply.status} beside {reference.status}: {reply.body[:300]!r} beside {reference.body[:300]!r}"
    got, wanted = reply.json(), reference.json()
    for kind in ("warnings", "infos"):
        if sorted(got.get(kind, [])) != sorted(wanted.get(kind, [])):
            return f"{kind} are {got.get(kind)}, not {wanted.get(kind)}"
    result_type = wanted["data"]["resultType"]
    if got["data"]["resultType"] != result_type:
        return f"the result is a {got['data']['resultType']}, not a {result_type}"
    results = [document["data"]["result"] or [] for document in (got, wanted)]
    if result_type in ("scalar", "string"):
        results = [[{"metric": {}, "value": result}] for result in results]
    if result_type == "vector":  # It promises no order.
        results = [sorted(result, key=lambda series: sorted(series["metric"].items())) for result in results]
    if len(results[0]) != len(results[1]):
        return f"{len(results[0])} series, not {len(results[1])}"
    return next(filter(None, map(_series_difference, *results)), None)

"""What the tests assert of an answer."""

import time

import pytest

from harness.client import STRICT
from harness.compare import difference


def assert_same(reply, reference, subject=""):
    if mismatch := difference(reply, reference):
        pytest.fail(f"{subject}: {mismatch}")


def served(precis, upstream, query, headers=STRICT, execution=("summary", "raw"), **parameters):
    """The answer equals the upstream's, and precis computed it."""
    reply = precis.ask(query, headers, **parameters)
    assert_same(reply, upstream.ask(query, headers, **parameters), query)
    assert reply.execution in execution, (query, reply.reason)
    assert reply.headers["X-Precis-Accuracy"] == "exact"
    return reply


def reused(precis, upstream, query, headers=STRICT, **parameters):
    """The answer equals the upstream's, and came from stored state."""
    return served(precis, upstream, query, headers, execution=("summary",), **parameters)


def delegated(precis, upstream, query, headers=None, **parameters):
    """The answer equals the upstream's, which computed all its steps for precis to keep."""
    return served(precis, upstream, query, headers, execution=("delegated",), **parameters)


def forwarded(precis, upstream, query, because, headers=None, **parameters):
    """The reply is the upstream's own, and says why."""
    reply, direct = (server.ask(query, headers, **parameters) for server in (precis, upstream))
    assert reply.execution == "forwarded"
    assert because in reply.reason
    assert reply.status == direct.status
    assert reply.body == direct.body or difference(reply, direct) is None
    return reply


def let_answers_go_stale():
    """Waits out the default --max-staleness."""
    time.sleep(1.01)


def eventually(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (outcome := condition()):
        assert time.monotonic() < deadline, "it did not happen in time"
        time.sleep(0.02)
    return outcome


def only_value(reply):
    assert reply.status == 200, reply.body
    (series,) = reply.json()["data"]["result"]
    return float(series["value"][1])

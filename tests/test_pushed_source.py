"""Beside an upstream, remote writes spare the rereads of a pushed source, and the upstream fills every gap in them."""

import pytest
from checks import served
from dataset import HOUR, MINUTE, START, every, series
from pushing import declared, taken

from harness.client import Query
from harness.servers import Prometheus, newest_prometheus

TEXT = "sum by (n) (sum_over_time(m[1h]))"
NOW = START + 2 * HOUR


def samples(first, last, numbers=range(3), **labels):
    return [series("m", every(15, first, last), n=str(n), **labels) for n in numbers]


@pytest.fixture
def upstream(start):
    server = start(Prometheus(newest_prometheus(), config={"global": {"external_labels": {"region": "north"}}}))
    server.write(*samples(START, NOW))
    return server


@pytest.fixture
def precis(upstream, precis_for):
    query = {"promql": TEXT, "every": "1m", "pin": {"pane": "1m", "materialization": "kept"}}
    # With its true size declared, no new plan comes to read in the background.
    sources = {"m": {"pushed": True, "series": 3}}
    server = precis_for(upstream, "--max-staleness", "0s", workload=declared(query, sources=sources))
    served(server, upstream, Query(TEXT, NOW))
    return server


def is_read(precis, upstream, end, headers=None):
    """Whether the answer, which is right, needed samples from the upstream."""
    before = precis.metric("precis_remote_read_bytes_total")
    served(precis, upstream, Query(TEXT, end), {"X-Precis-Mode": "strict", **(headers or {})})
    return precis.metric("precis_remote_read_bytes_total") > before


def both_get(precis, upstream, first, last, numbers=range(3)):
    upstream.write(*samples(first, last, numbers))
    taken(precis.push(*samples(first, last, numbers, region="north")))


def test_pushes_stand_in_for_reads_and_a_resent_batch_counts_once(precis, upstream):
    for end in range(NOW + MINUTE, NOW + 4 * MINUTE, MINUTE):
        both_get(precis, upstream, end - 45, end)
        taken(precis.push(*samples(end - 45, end, region="north"), version=2))
        assert not is_read(precis, upstream, end)
    assert precis.metric("precis_spared_reads_total") >= 3


def test_whatever_was_not_pushed_comes_from_the_upstream(precis, upstream):
    upstream.write(*samples(NOW + 15, NOW + 15))
    both_get(precis, upstream, NOW + 30, NOW + 60)
    assert is_read(precis, upstream, NOW + 60), "a gap"

    both_get(precis, upstream, NOW + 75, NOW + 120, [0, 1])
    upstream.write(*samples(NOW + 75, NOW + 120, [2]))
    assert is_read(precis, upstream, NOW + 120), "a series whose pushes stall"

    upstream.write(*samples(NOW, NOW + 120, [3]))
    both_get(precis, upstream, NOW + 135, NOW + 180, range(4))
    assert is_read(precis, upstream, NOW + 180), "a series that is new to precis"

    both_get(precis, upstream, NOW + 195, NOW + 240, range(4))
    assert not is_read(precis, upstream, NOW + 240)


def test_the_next_read_corrects_what_the_upstream_never_took(precis, upstream):
    upstream.write(*samples(NOW + 7, NOW + 7, [0]))
    both_get(precis, upstream, NOW + 15, NOW + 300)
    taken(precis.push(*samples(NOW + 315, NOW + 600, region="north")))
    both_get(precis, upstream, NOW + 300, NOW + 300, [3])
    assert is_read(precis, upstream, NOW + 600)


def test_an_alert_sees_a_series_that_has_not_been_pushed_yet(precis, upstream):
    both_get(precis, upstream, NOW + 15, NOW + 60)
    assert not is_read(precis, upstream, NOW + 60)
    upstream.write(*samples(NOW + 45, NOW + 60, [3]))
    assert is_read(precis, upstream, NOW + 60, {"FromAlert": "true"})


def test_pushes_reach_no_other_identity(precis, upstream):
    tenant = {"X-Scope-OrgID": "other"}
    assert is_read(precis, upstream, NOW, tenant)
    both_get(precis, upstream, NOW + 15, NOW + 60)
    assert is_read(precis, upstream, NOW + 60, tenant)


def test_with_no_pushed_source_a_write_is_refused(newest_loaded, precis_for):
    reply = precis_for(newest_loaded).push(*samples(NOW, NOW))
    assert reply.status == 400
    assert b"no source as pushed" in reply.body

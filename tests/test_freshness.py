"""With default settings, whatever changes in the upstream shows within a second."""

import random
import shutil
import signal
import time

import pytest
from checks import assert_same, eventually, forwarded, let_answers_go_stale, only_value, reused, served
from dataset import HOUR, MINUTE, START, every, series

from harness.client import STRICT, Query
from harness.servers import Prometheus

NOW = START + 6 * HOUR
OUT_OF_ORDER = {"storage": {"tsdb": {"out_of_order_time_window": "5h"}}}


def history(count=30, end=NOW):
    return [series("m", every(15, START, end), n=str(number)) for number in range(count)]


def views(end=NOW):
    """Kept steps, panes, and the kept steps of a subquery."""
    return [
        Query("sum(m)", end, end - START, 60),
        Query("sum(sum_over_time(m[12h]))", end),
        Query("sum_over_time(sum(m)[12h:1m])", end),
    ]


def warm(precis, upstream, end=NOW):
    for query in views(end):
        served(precis, upstream, query)
    return [reused(precis, upstream, query).body for query in views(end)]


def assert_change_shows(precis, upstream, before, end=NOW):
    let_answers_go_stale()
    for query, old in zip(views(end), before, strict=True):
        assert served(precis, upstream, query).body != old, query


def delete(prometheus, selector, start, end):
    reply = prometheus.request("POST", f"/api/v1/admin/tsdb/delete_series?match[]={selector}&start={start}&end={end}")
    assert reply.status == 204


def move_on(prometheus, hours):
    prometheus.write(series("other", every(60, NOW, NOW + hours * HOUR)))
    prometheus.settle()


@pytest.mark.parametrize("idle", [False, True], ids=["at once", "after lying idle"])
@pytest.mark.parametrize("kind", ["new", "lagging", "dormant"])
def test_a_sample_55_minutes_late(prometheus, precis_for, kind, idle):
    ends = {"lagging": NOW - 58 * MINUTE, "dormant": NOW - 2 * HOUR}
    prometheus.write(*history(), *(series("m", every(15, START, end), n=name) for name, end in ends.items()))
    prometheus.settle()
    precis = precis_for(prometheus)
    before = warm(precis, prometheus)
    prometheus.write(series("m", [(NOW - 55 * MINUTE, 1e6)], n=kind))
    if idle:
        move_on(prometheus, hours=4)
    assert_change_shows(precis, prometheus, before)
    if not idle:
        assert precis.metric("precis_tail_reads_total") == 1


@pytest.mark.parametrize("idle", [False, True], ids=["at once", "after lying idle"])
@pytest.mark.parametrize("age", [10 * MINUTE, 4 * HOUR])
def test_an_out_of_order_sample(start, version, precis_for, age, idle):
    if version == "2.34":
        pytest.skip("out-of-order samples need Prometheus 2.39")
    prometheus = start(Prometheus(version, config=OUT_OF_ORDER))
    prometheus.write(*history())
    prometheus.settle()
    precis = precis_for(prometheus)
    before = warm(precis, prometheus)
    prometheus.write(series("m", [(NOW - age - 61, 1)], n="1"), series("m", [(NOW - age, 1e6)], n="new"))
    if idle:
        move_on(prometheus, hours=7)
    assert_change_shows(precis, prometheus, before)


@pytest.mark.parametrize("idle", [False, True], ids=["at once", "after lying idle"])
@pytest.mark.parametrize("age", [20 * MINUTE, 5 * HOUR])
def test_a_delete(prometheus, precis_for, age, idle):
    prometheus.write(*history())
    prometheus.settle()
    precis = precis_for(prometheus)
    before = warm(precis, prometheus)
    delete(prometheus, 'm{n="3"}', NOW - age, NOW - age + 10 * MINUTE)
    if idle:
        move_on(prometheus, hours=4)
    let_answers_go_stale()
    # Only the steps that read the deleted samples are computed again.
    assert 10 <= reused(precis, prometheus, views()[0]).pieces["built"] <= 16
    assert_change_shows(precis, prometheus, before)


def test_a_delete_under_state_whose_samples_were_evicted(newest, precis_for):
    newest.write(*history(count=300))
    newest.settle()
    precis = precis_for(newest, "--memory-limit", "1MiB")
    query = views()[0]
    served(precis, newest, Query("sum(m)", START + 3 * HOUR, 3 * HOUR, 60))
    before = reused(precis, newest, query).body
    assert precis.metric("precis_evictions_total") > 0
    assert reused(precis, newest, query).pieces["built"] == 0
    delete(newest, 'm{n="3"}', START + HOUR, START + 2 * HOUR)
    let_answers_go_stale()
    assert served(precis, newest, Query("sum(m)", START + 3 * HOUR, 3 * HOUR, 60)).pieces["reused"] == 0
    assert served(precis, newest, query).body != before


def test_a_backfilled_block(start, prometheus, precis_for):
    donor = start(Prometheus(prometheus.version))
    donor.write(series("m", every(60, START + 10, START + HOUR), n="backfilled"))
    snapshot = donor.request("POST", "/api/v1/admin/tsdb/snapshot").json()["data"]["name"]
    prometheus.write(*(series("m", every(15, START + 2 * HOUR, NOW), n=str(number)) for number in range(5)))
    prometheus.settle()
    precis = precis_for(prometheus)
    before = warm(precis, prometheus)
    shutil.copytree(donor.folder / "data/snapshots" / snapshot, prometheus.folder / "data", dirs_exist_ok=True)
    move_on(prometheus, hours=2)  # Prometheus looks for new blocks after a compaction, or else once a minute.
    assert only_value(prometheus.ask(Query('count(m{n="backfilled"})', START + 100))) == 1
    assert_change_shows(precis, prometheus, before)


def test_moving_the_head_into_a_block_uncovers_nothing(prometheus, precis_for):
    prometheus.write(*history(end=START + 2 * HOUR))
    precis = precis_for(prometheus)
    warm(precis, prometheus, START + 2 * HOUR)
    prometheus.write(series("other", every(60, START + 2 * HOUR, START + 4 * HOUR)))
    eventually(lambda: prometheus.metric("prometheus_tsdb_blocks_loaded") == 1)
    prometheus.settle()
    let_answers_go_stale()
    assert reused(precis, prometheus, views(START + 2 * HOUR)[0]).pieces["built"] == 0
    assert precis.metric("precis_rechecks_total") == 0


def test_a_server_that_restarts_with_other_data(prometheus, precis_for):
    prometheus.write(*history())
    precis = precis_for(prometheus)
    before = warm(precis, prometheus)
    prometheus.stop(signal.SIGKILL)
    shutil.rmtree(prometheus.folder / "data")
    prometheus.start()
    prometheus.write(*history(count=29))
    assert_change_shows(precis, prometheus, before)


def test_a_server_that_is_replaced_by_another_version(start, newest, shim_for, precis_for):
    old = start(Prometheus("2.34"))
    for server in (old, newest):
        server.write(series("m", every(60, START, NOW)))
    shim = shim_for(old)
    precis = precis_for(shim)
    query = Query("count_over_time(m[1h])", NOW, 3 * HOUR, 60)
    served(precis, old, query)
    shim.upstream_port = newest.port
    let_answers_go_stale()
    served(precis, newest, query)
    # Going back shows that there are two servers behind the address.
    shim.upstream_port = old.port
    let_answers_go_stale()
    forwarded(precis, old, query, "several servers")


def test_a_reload_that_adds_an_external_label(prometheus, precis_for):
    prometheus.write(*history(count=3))
    precis = precis_for(prometheus, "--max-staleness", "1h")
    served(precis, prometheus, Query("m", NOW, HOUR, 60))
    prometheus.configure({"global": {"external_labels": {"site": "a"}}})
    assert prometheus.request("POST", "/-/reload").status == 200
    query = Query("m", NOW, 5 * HOUR, 60)
    assert_same(precis.ask(query), prometheus.ask(query))


def test_staleness_is_used_but_never_by_an_alert(newest, precis_for):
    newest.write(*history(count=3))
    precis = precis_for(newest, "--max-staleness", "1h")
    query = Query("sum(m)", NOW, HOUR, 60)
    before = served(precis, newest, query).body
    newest.write(series("m", [(NOW - 60, 1e6)], n="new"))
    assert precis.ask(query, STRICT).body == before
    assert reused(precis, newest, query, STRICT | {"FromAlert": "true"}).body != before


@pytest.mark.parametrize("flags", [(), ("--memory-limit", "300KiB")], ids=["roomy", "evicting"])
def test_random_writes_deletes_and_queries(start, version, precis_for, flags):
    prometheus = start(Prometheus(version, config={} if version == "2.34" else OUT_OF_ORDER))
    precis = precis_for(prometheus, "--max-staleness", "0s", *flags)
    chance = random.Random(3)
    last = dict.fromkeys(range(40), START + 7)
    now = START
    answered = 0
    for _ in range(120):
        now += chance.choice([15, 15, 60, 60, 600, 1500])
        last.setdefault(chance.randrange(60), now - chance.randrange(50 * MINUTE))
        writes = []
        for number, written in last.items():
            # Most series keep up. The others lag, or lie dormant and come back.
            times = range(max(written + 15, now - 55 * MINUTE), now + 1, 15)
            if times and (number < 35 or chance.random() < 0.15):
                times = times[: chance.choice([3, 999])] if number >= 35 else times
                writes.append(
                    series("m", ((at, chance.randrange(100)) for at in times), n=str(number), odd=str(number % 2))
                )
                last[number] = times[-1]
        prometheus.write(*writes)
        if chance.random() < 0.05:
            # Prometheus mishandles a query whose range ends among deleted samples, so only one is deleted.
            moment = chance.randrange(START + 7, now + 8, 15)
            delete(prometheus, f'm{{n="{chance.randrange(40)}"}}', moment, moment)
        if chance.random() < 0.05 and version != "2.34":
            prometheus.write(series("m", [(now - chance.randrange(3 * HOUR) - 0.5, 7)], n="out of order"))
        end = now - chance.choice([0, 0, 0, 600, 2 * HOUR])
        for query in chance.sample(
            [
                Query("sum by (odd) (increase(m[5m]))", end // 60 * 60, 3 * HOUR, 60),
                Query('m{odd="1"}', end // 60 * 60, 20 * MINUTE, 60),
                Query("sum_over_time(m[2h] offset 10m)", end + 0.25),
                Query("quantile_over_time(0.9, m[1h])", end),
                Query("max_over_time(count(m)[2h:1m])", end),
            ],
            2,
        ):
            reply = precis.ask(query, STRICT)
            # The panes that the plan has by now may not fit in so small a limit.
            if flags and "memory limit" in reply.reason:
                continue
            assert_same(reply, prometheus.ask(query), query)
            assert reply.execution in ("summary", "raw")
            answered += 1
    assert answered > 120
    assert precis.metric("precis_tail_reads_total") > 0
    assert (precis.metric("precis_evictions_total") > 0) == bool(flags)


def test_live_data_shows_within_a_second(newest, precis_for):
    now = int(time.time())
    newest.write(*(series("m", every(15, now - 2 * HOUR, now - 20), n=str(number)) for number in range(50)))
    precis = precis_for(newest)
    for turn in range(3):
        newest.write(series("m", [(now - 10 + turn, turn)], n="0"))
        let_answers_go_stale()
        reply = served(precis, newest, Query("sum(m)", now + turn, HOUR, 1), headers={})
        assert turn == 0 or reply.pieces["built"] < 30


def test_a_look_at_the_past_does_not_hide_what_lagging_series_wrote_before_it(prometheus, precis_for):
    def write(numbers, first, last):
        return (series("m", every(15, first, last), n=str(number)) for number in numbers)

    live, lagging = range(20), range(20, 220)
    prometheus.write(*write(live, NOW - 2 * HOUR, NOW), *write(lagging, NOW - 2 * HOUR, NOW - 30 * MINUTE))
    precis = precis_for(prometheus, "--max-staleness", "0s")
    served(precis, prometheus, Query("count(m)", NOW, 2 * HOUR, 60))
    prometheus.write(*write(live, NOW + 15, NOW + HOUR), *write(lagging, NOW - 30 * MINUTE + 15, NOW + HOUR))
    prometheus.settle()
    served(precis, prometheus, Query("count(m)", NOW - 2 * MINUTE, MINUTE, 60))
    served(precis, prometheus, Query("count(m)", NOW + HOUR, 3 * HOUR, 60))


def test_a_block_that_is_swapped_for_another(start, newest, precis_for):
    def install_block(interval):
        donor = start(Prometheus(newest.version))
        donor.write(series("m", every(interval, START, START + HOUR), n="backfilled"))
        snapshot = donor.request("POST", "/api/v1/admin/tsdb/snapshot").json()["data"]["name"]
        (block,) = (donor.folder / "data/snapshots" / snapshot).iterdir()
        return shutil.copytree(block, newest.folder / "data" / block.name)

    newest.write(series("m", every(15, NOW - HOUR, NOW), n="live"))
    newest.stop()
    first = install_block(60)
    newest.start()
    size = newest.metric("prometheus_tsdb_storage_blocks_bytes")
    precis = precis_for(newest)
    before = warm(precis, newest)
    install_block(50)
    shutil.rmtree(first)
    # Prometheus looks for new blocks once a minute.
    eventually(lambda: newest.metric("prometheus_tsdb_storage_blocks_bytes") != size, seconds=70)
    assert newest.metric("prometheus_tsdb_blocks_loaded") == 1
    assert_change_shows(precis, newest, before)

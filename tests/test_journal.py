"""With no upstream, no acknowledged sample is lost and none counts twice."""

import http.client
import itertools
import json
import random
import resource
import signal
import subprocess
import threading
from pathlib import Path

import pytest
from checks import only_value
from dataset import HOUR, MINUTE, START, every, series
from pushing import NO_RAW_DATA, declared, push_in_order, taken

from harness.client import Query
from harness.servers import Precis

COUNT = "sum(count_over_time(m[30d]))"
MIDNIGHT = START + 20 * 24 * HOUR


def workload(*more):
    return declared(COUNT, *more, every="1h", deployment=NO_RAW_DATA)


@pytest.fixture
def precis(start):
    return start(Precis(None, "--allowed-lateness", "5m", workload=workload()))


def batch(number):
    """A hundred samples."""
    first = START + number * MINUTE
    return [series("m", every(15, first + 15, first + MINUTE), n=str(n)) for n in range(25)]


def count(precis):
    return only_value(precis.ask(Query(COUNT, MIDNIGHT)))


def journal_of(precis):
    return precis.folder / "data/metrics/journal"


def refusal_to_start(precis):
    done = subprocess.run(precis.command(), cwd=precis.folder, capture_output=True, text=True, timeout=120)
    assert done.returncode == 1
    return done.stderr


def test_kills_at_random_moments(precis):
    chance = random.Random(2)
    taken(precis.push(*batch(0)))
    acknowledged = 1
    for _ in range(6):
        killer = threading.Timer(chance.random() / 8, precis.process.kill)
        killer.start()
        with pytest.raises((OSError, http.client.HTTPException)):
            for number in itertools.count(acknowledged):
                taken(precis.push(*batch(number)))
                acknowledged += 1
        killer.join()
        precis.restart(signal.SIGKILL)
        assert count(precis) in (100 * acknowledged, 100 * (acknowledged + 1))
    taken(precis.push(*batch(acknowledged)))
    assert count(precis) == 100 * (acknowledged + 1)


def test_a_long_log_is_folded_into_a_checkpoint(precis):
    chance = random.Random(4)
    for number in range(20):
        taken(precis.push(*batch(number), series("unplanned", [(START, 1)], noise=chance.randbytes(1 << 19).hex())))
    assert journal_of(precis).stat().st_size < 8 << 20
    precis.restart(signal.SIGKILL)
    assert count(precis) == 2000


def test_on_a_full_disk_writes_are_refused_until_there_is_room(precis):
    taken(precis.push(*batch(0)))
    # Its log is a file too, and far shorter.
    for number in range(1, 10):
        taken(precis.push(*batch(number)))
    unlimited = resource.RLIM_INFINITY
    resource.prlimit(precis.process.pid, resource.RLIMIT_FSIZE, (journal_of(precis).stat().st_size + 100, unlimited))
    for _ in range(2):
        reply = precis.push(*batch(10))
        assert reply.status == 503
        assert b"cannot write" in reply.body
    assert count(precis) == 1000
    resource.prlimit(precis.process.pid, resource.RLIMIT_FSIZE, (unlimited, unlimited))
    taken(precis.push(*batch(10)))
    precis.restart(signal.SIGKILL)
    assert count(precis) == 1100


def test_a_damaged_journal_is_refused_and_left_alone_and_a_torn_end_is_not_damage(precis):
    taken(precis.push(*batch(0)))
    precis.restart()
    taken(precis.push(*batch(1)))
    acknowledged = journal_of(precis).read_bytes()
    taken(
        precis.push(
            *batch(2), series("longer_than_a_sector", [(START, 1)], noise=random.Random(1).randbytes(999).hex())
        )
    )
    precis.stop()
    whole = journal_of(precis).read_bytes()
    flipped = lambda at: whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :]  # noqa: E731
    for damaged in [flipped(20), flipped(300), flipped(len(acknowledged) + 2), flipped(len(whole) - 1), whole[:300]]:
        journal_of(precis).write_bytes(damaged)
        assert "metrics/journal" in refusal_to_start(precis)
        assert journal_of(precis).read_bytes() == damaged
    for torn in (
        whole[:-5],
        acknowledged + bytes(500),
        whole[: (len(whole) - 1) // 512 * 512].ljust(len(whole), b"\0"),
    ):
        journal_of(precis).write_bytes(torn)
        precis.start()
        assert count(precis) == 200
        precis.stop()
    precis.start()


def test_a_second_process_is_refused(precis):
    assert "another precis is using" in refusal_to_start(precis)


def test_a_new_workload_keeps_history_and_drops_none_unasked(precis):
    now = START + 4 * HOUR
    data = [series(name, every(15, START + 15, now + 2 * HOUR)) for name in ("m", "other")]
    push_in_order(precis, data, START, now)
    added = ["sum(count_over_time(other[1h]))", "max_over_time(m[2h])"]
    precis.declare(workload(*added))
    precis.restart()
    assert count(precis) == 960
    for text in added:
        assert "are not kept" in precis.ask(Query(text, now)).json()["error"]
    push_in_order(precis, data, now, now + 2 * HOUR)
    assert [only_value(precis.ask(Query(text, now + 2 * HOUR))) for text in added] == [
        240,
        max(value for at, value in data[0][1] if at > now),
    ]

    precis.stop()
    precis.declare(declared(COUNT.replace("30d", "1h"), *added, every="1h", deployment=NO_RAW_DATA))
    assert "no use for the older history" in refusal_to_start(precis)
    precis.declare(workload(added[0]))
    assert "no use for the Extremes panes" in refusal_to_start(precis)
    precis.flags.append("--drop-unplanned")
    precis.start()
    assert count(precis) == 1440
    assert "dropping the Extremes panes" in precis.log


def test_a_journal_of_version_1_opens_whole(start):
    """Its checkpoint holds panes of each family, and its log a request of each protocol."""
    stored = Path(__file__).parent / "stored"
    precis = Precis(None, "--allowed-lateness", "1m", workload=json.loads((stored / "journal-1.json").read_text()))
    journal_of(precis).parent.mkdir(parents=True)
    journal_of(precis).write_bytes((stored / "journal-1").read_bytes())
    start(precis)
    # One series has counted from 1 to 480, every 15 s.
    for text, value in {
        "sum by (job) (sum_over_time(m[2h]))": 480 * 481 / 2,
        "min_over_time(m[2h])": 1,
        "stdvar_over_time(m[2h])": (480**2 - 1) / 12,
        "changes(m[2h])": 479,
        "idelta(m[2h])": 1,
        "quantile_over_time(0.5, m[2h])": 240.5,
    }.items():
        assert only_value(precis.ask(Query(text, START + 2 * HOUR))) == pytest.approx(value)
    estimate = Query(
        "quantile_over_time(0.9, m[2h]) # precis: max_error=0.01, accuracy_metric=relative", START + 2 * HOUR
    )
    assert only_value(precis.ask(estimate)) == pytest.approx(432.1, rel=0.01)

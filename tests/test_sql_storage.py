"""Crashes, damage, and several processes on one data folder."""

import json
import random
import shutil
import subprocess
import time

import pytest
from twins import wait_until

from harness.servers import PRECIS
from harness.tables import Tables, reference, run

TOTALS = "SELECT batch, count(*) FROM t GROUP BY batch ORDER BY batch"


def sql(data, statements, mode="auto"):
    result = run("sql", "--data-dir", data, "--format", "json", "--mode", mode, statements)
    assert result.returncode == 0, result.stderr
    return [json.loads(line) for line in result.stdout.splitlines()]


@pytest.fixture
def data(tmp_path):
    inserts = "".join(f"INSERT INTO t SELECT {batch}, i FROM range({batch + 1}) r(i);" for batch in range(3))
    sql(
        tmp_path / "data",
        f"CREATE TABLE t (batch INTEGER, x BIGINT); CREATE MATERIALIZED VIEW v AS {TOTALS}; {inserts}",
    )
    return tmp_path / "data"


ROWS = [[0, 1], [1, 2], [2, 3]]


@pytest.mark.parametrize("seed", range(2))
def test_a_kill_loses_no_acknowledged_row_and_counts_none_twice(data, seed):
    """One process appends and compacts for ever, and says so after each statement. It dies at a random moment."""
    chance, acknowledged, batch = random.Random(seed), set(), 10
    for _ in range(8):
        steps = [None if turn % 3 == 2 else batch + turn for turn in range(300)]
        batch += len(steps)
        script = ";".join(
            "COMPACT t" if step is None else f"INSERT INTO t SELECT {step}, i FROM range(500) r(i)" for step in steps
        )
        with subprocess.Popen([PRECIS, "sql", "--data-dir", data, script], stderr=subprocess.PIPE, text=True) as writer:
            lines = [writer.stderr.readline() for _ in range(chance.randint(1, 3))]
            time.sleep(chance.uniform(0, 0.03))
            writer.kill()
            lines += writer.stderr.readlines()
        done = [line for line in lines if line.startswith(("added", "compacted"))]
        assert 0 < len(done) < len(steps), lines
        acknowledged |= set(steps[: len(done)]) - {None}

        (served,), (raw,) = sql(data, TOTALS, "strict"), sql(data, TOTALS, "raw")
        assert served["rows"] == raw["rows"]
        assert raw["rows"][:3] == ROWS
        counts = dict(raw["rows"][3:])
        assert set(counts.values()) == {500}
        # The statement under way may have been committed and not yet acknowledged.
        assert acknowledged <= set(counts) <= acknowledged | {steps[len(done)]}
        acknowledged = set(counts)
    sql(data, "COMPACT t")
    assert [len(list((data / part).iterdir())) for part in ("segments", "state")] == [1, 1]


def test_a_server_killed_in_a_batch_of_many_segments_shows_none_of_it(data, tmp_path):
    reference().execute(f"COPY (SELECT 7 AS batch, i AS x FROM range(3000000) r(i)) TO '{tmp_path}/big.parquet'")
    body = (tmp_path / "big.parquet").read_bytes()
    server = Tables("--memory-limit", "64MiB", data=data)
    server.start()
    server.connection.request("POST", "/precis/tables/t", body, {"Content-Type": "application/vnd.apache.parquet"})
    while len(list((data / "segments").iterdir())) < 5 and server.process.poll() is None:
        time.sleep(0.001)
    server.process.kill()
    server.process.wait()
    server.connection.close()
    with server:
        survived = server.do(TOTALS, "strict").rows
        assert survived in (ROWS, [*ROWS, [7, 3_000_000]])
        wait_until(lambda: len(list((data / "segments").iterdir())) == server.sql(TOTALS).pieces["reused"])
        assert server.append("t", body, ".parquet").json() == {"rows": 3_000_000}
        assert server.sql(TOTALS).pieces["reused"] >= 3 + 4
        assert server.do(TOTALS, "strict") == server.do(TOTALS, "raw")


def test_a_commit_cut_at_any_byte_is_no_commit(data):
    log = data / "catalog.log"
    before = log.read_bytes()
    sql(data, "INSERT INTO t VALUES (9, 9)")
    after = log.read_bytes()
    for kept in (1, 9, (len(after) - len(before)) // 2, len(after) - len(before) - 1):
        log.write_bytes(after[: len(before) + kept])
        first, second = sql(data, f"{TOTALS}; INSERT INTO t VALUES (8, 8); {TOTALS}", "strict")
        assert (first["rows"], second["rows"]) == (ROWS, [*ROWS, [8, 1]])


@pytest.mark.parametrize("damage", ["flipped", "missing"])
def test_a_damaged_catalog_is_refused_and_nothing_is_deleted(data, damage):
    log, files = data / "catalog.log", sorted(data.rglob("*.parquet"))
    log.unlink() if damage == "missing" else log.write_bytes(log.read_bytes().replace(b'"rows":2', b'"rows":3'))
    result = run("sql", "--data-dir", data, "COMPACT t")
    assert (result.returncode, "catalog.log" in result.stderr) == (1, True)
    assert sorted(data.rglob("*.parquet")) == files


@pytest.mark.parametrize("damage", ["flipped", "cut", "missing", "swapped"])
def test_a_damaged_state_file_means_a_fallback_and_a_rebuild(data, damage):
    victim, other, _ = (data / "state").iterdir()
    content = victim.read_bytes()
    victim.unlink()
    if damage != "missing":
        flipped = content[:30] + bytes([content[30] ^ 1]) + content[31:]
        victim.write_bytes({"flipped": flipped, "cut": content[:-1], "swapped": other.read_bytes()}[damage])
    (fallback,) = sql(data, TOTALS)
    assert (fallback["rows"], fallback["execution"], "damaged" in fallback["reason"]) == (ROWS, "raw", True)
    assert sql(data, TOTALS, "strict")[0]["rows"] == ROWS
    assert not victim.exists()


def test_a_server_rebuilds_damaged_state_and_compaction_does_not_fold_it(data, start):
    server = start(Tables(data=data))
    for statement in (TOTALS, "COMPACT t"):
        assert server.append("t", "batch,x\n5,1\n").status == 200
        for path in (data / "state").iterdir():
            path.write_bytes(b"PAR1")
        server.do(statement)
        wait_until(lambda: server.sql(TOTALS, "strict").status == 200)
        assert server.do(TOTALS, "strict") == server.do(TOTALS, "raw")


def test_strict_answers_need_no_raw_file(data):
    shutil.rmtree(data / "segments")
    (data / "segments").mkdir()
    assert [answer["rows"] for answer in sql(data, f"{TOTALS}; {TOTALS}", "strict")] == [ROWS, ROWS]
    assert run("sql", "--data-dir", data, "--mode", "raw", TOTALS).returncode == 1


def test_processes_share_a_folder(data, start):
    server = start(Tables(data=data))
    scripts = ["".join(f"INSERT INTO t VALUES ({batch}, {turn}); COMPACT t;" for turn in range(5)) for batch in (7, 8)]
    writers = [subprocess.Popen([PRECIS, "sql", "--data-dir", data, script]) for script in scripts]
    appended = 0
    while appended < 3 or any(writer.poll() is None for writer in writers):
        assert server.append("t", "batch,x\n9,1\n").status == 200
        appended += 1
        for mode in ("raw", "strict"):
            assert server.do(TOTALS, mode).rows[-1] == [9, appended]
    assert [writer.returncode for writer in writers] == [0, 0]
    assert server.do(TOTALS, "strict").rows == [*ROWS, [7, 5], [8, 5], [9, appended]]


def test_compaction_keeps_the_files_of_a_running_query(data):
    """The query's output is not read, so it stands still in its first segment."""
    sql(data, "INSERT INTO t SELECT 3, i FROM range(1500000) r(i); INSERT INTO t VALUES (4, 0)")
    command = [PRECIS, "sql", "--data-dir", data, "--format", "csv", "SET threads = 1; FROM t"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as reader:
        assert reader.stdout.readline() == "batch,x\n"
        sql(data, "COMPACT t")
        assert len(list((data / "segments").iterdir())) == 6
        lines = reader.stdout.readlines()
    assert (reader.returncode, len(lines), lines[-1]) == (0, 1_500_007, "4,0\n")
    sql(data, "COMPACT t; INSERT INTO t VALUES (5, 0); COMPACT t")
    assert len(list((data / "segments").iterdir())) == 1


def test_the_log_is_written_anew_under_a_running_server(data, start):
    server = start(Tables(data=data))
    long = f"CREATE OR REPLACE MATERIALIZED VIEW w AS SELECT max(x) FROM t /* {'x' * 100_000} */"
    for _ in range(12):
        server.do(long)
    sql(data, f"INSERT INTO t VALUES (3, 77); {long}")
    assert (data / "catalog.log").stat().st_size < 1_300_000
    assert server.do("SELECT max(x) FROM t", "strict").rows == [[77]]


def test_many_small_segments_are_joined_unasked(start, tmp_path):
    data = tmp_path / "data"
    script = "CREATE TABLE t AS FROM range(100000); CREATE MATERIALIZED VIEW v AS SELECT count(*), sum(range) FROM t;"
    assert run("sql", "--data-dir", data, script + "INSERT INTO t VALUES (1);" * 63).returncode == 0
    large = max((data / "segments").iterdir(), key=lambda path: path.stat().st_size)
    server = start(Tables(data=data))

    def segments():
        return server.do("SHOW MATERIALIZED VIEWS").rows[0][3:5]

    assert segments() == [64, 64]
    server.append("t", "range\n1\n")
    wait_until(lambda: segments() == [2, 2])
    assert server.do("SELECT count(*), sum(range) FROM t", "strict").rows == [[100_064, 4_999_950_064]]
    assert large.exists()

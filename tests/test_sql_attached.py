"""Folders that someone else writes. The command line has no background, so coverage changes only when a test says."""

import json
import os
import struct

import pytest
from twins import wait_until

from harness.tables import Answer, expected, mismatch, reference, run

TOTALS = "SELECT k, count(*), sum(x) FROM t GROUP BY k"


class Folder:
    def __init__(self, root):
        self.files, self.data, self.judge = root / "fi[l]es", root / "data", reference()
        self.pattern = str(root / "fi[[]l]es/**/[a-z]*.parquet")

    def write(self, name, query):
        (self.files / name).parent.mkdir(parents=True, exist_ok=True)
        self.judge.execute(f"COPY ({query}) TO '{self.files / name}' (FORMAT parquet, COMPRESSION uncompressed)")
        return self.files / name

    def attach(self, *views):
        assert run("attach", "--data-dir", self.data, "t", self.files).returncode == 0
        self.do(";".join(f"CREATE MATERIALIZED VIEW v{place} AS {view}" for place, view in enumerate(views)))

    def sql(self, statement, mode="auto"):
        return run("sql", "--data-dir", self.data, "--format", "json", "--mode", mode, statement)

    def do(self, statement, mode="auto"):
        result = self.sql(statement, mode)
        assert result.returncode == 0, result.stderr
        return result.stdout

    def check(self, query, execution, mode="auto"):
        self.judge.execute(f"CREATE OR REPLACE VIEW t AS FROM read_parquet('{self.pattern}', union_by_name = true)")
        printed = self.do(query, mode)
        assert mismatch(Answer.parse(printed), expected(self.judge, query)) is None
        assert json.loads(printed)["execution"] == execution
        return json.loads(printed)["rows"]


@pytest.fixture
def folder(tmp_path):
    return Folder(tmp_path)


def test_s2_each_view_has_its_own_coverage(folder):
    folder.write("a.parquet", "SELECT 1 AS k, 5 AS x")
    folder.attach(TOTALS, "SELECT max(x) FROM t")
    folder.write("b.parquet", "SELECT 1 AS k, 7 AS x")
    folder.do("REFRESH MATERIALIZED VIEW v1")
    assert folder.check("SELECT max(x) FROM t", "summary", "strict") == [[7]]
    assert folder.check(TOTALS, "summary") == [[1, 2, 12]]
    assert "1 of 2 segments are not covered" in folder.sql(TOTALS, "strict").stderr


def test_s5_a_rewritten_file_counts_as_it_is_now(folder):
    folder.write("a.parquet", "SELECT 1 AS k, 100 AS x")
    path = folder.write("b.parquet", "SELECT 1 AS k, 5 AS x")
    folder.attach(TOTALS)
    before = path.stat()
    # In place, with the same size and modification time.
    path.write_bytes(folder.write("_next.parquet", "SELECT 1 AS k, 7 AS x").read_bytes())
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert (path.stat().st_size, path.stat().st_ino) == (before.st_size, before.st_ino)
    assert folder.check(TOTALS, "summary") == [[1, 2, 107]]
    path.unlink()
    assert folder.check(TOTALS, "summary", "strict") == [[1, 1, 100]]
    (folder.files / "a.parquet").unlink()
    assert json.loads(folder.do("SELECT count(*), sum(x) FROM t", "strict"))["rows"] == [[0, None]]


def test_s9_the_two_halves_merge_before_anything_else(folder):
    folder.write("a.parquet", "SELECT 1 AS k, i AS x FROM range(40) r(i) UNION ALL SELECT 2, i FROM range(41) r(i)")
    measures = "count(*), avg(x), stddev(x), count(DISTINCT x), arg_min(k, x + k)"
    folder.attach(f"SELECT k, {measures} FROM t GROUP BY k")
    folder.write("b.parquet", "SELECT 1 AS k, i + 39 AS x FROM range(2) r(i)")
    assert folder.check("SELECT count(*) FROM t WHERE k = 1", "summary") == [[42]]
    assert folder.check("SELECT k, count(*) FROM t GROUP BY k HAVING count(*) > 41", "summary") == [[1, 42]]
    assert folder.check("SELECT k FROM t GROUP BY k ORDER BY count(*) DESC LIMIT 1", "summary") == [[1]]
    folder.check(f"SELECT k, {measures} FROM t GROUP BY ROLLUP (k)", "summary")


def test_s12_nan_hidden_by_statistics(folder):
    # Arrow leaves NaN out of the statistics. So does this file, whose page is patched after they were computed.
    path = folder.write("a.parquet", "SELECT unnest([2.0::DOUBLE, 2.5, 3.0, NULL]) AS x")
    assert path.read_bytes().count(struct.pack("d", 2.5)) == 1
    path.write_bytes(path.read_bytes().replace(struct.pack("d", 2.5), struct.pack("d", float("nan"))))
    assert folder.judge.execute(f"SELECT count(*) FROM '{folder.pattern}' WHERE x > 5").fetchall() == [(0,)]
    queries = ["SELECT count(*) FROM t WHERE x > 5", "SELECT max(x) FROM t"]
    folder.attach(*queries)
    for mode in ("raw", "strict"):
        assert [json.loads(folder.do(query, mode))["rows"] for query in queries] == [[[1]], [["NaN"]]]


def test_hive_partitions_are_columns(folder):
    folder.write("day=2024-05-01/k=a%20b/p.parquet", "SELECT 1 AS x")
    folder.write("day=2024-05-02/k=NULL/p.parquet", "SELECT 2 AS x")
    folder.attach("SELECT day, k, sum(x) FROM t GROUP BY ALL")
    folder.write("day=2024-06-01/k=c/p.parquet", "SELECT 4 AS x")
    folder.check("SELECT month(day), k, sum(x) FROM t WHERE day > '2024-01-01' GROUP BY ALL", "summary")
    assert folder.check("FROM t WHERE day = '2024-05-01'", "raw") == [[1, "2024-05-01", "a b"]]
    folder.write("stray.parquet", "SELECT 8 AS x")
    assert "not partitioned by the same columns" in folder.sql("FROM t").stderr


def test_the_columns_follow_the_files(folder):
    folder.write("a.parquet", "SELECT 1 AS k, 5 AS x")
    folder.attach(TOTALS)
    folder.write("b.parquet", "SELECT 'new' AS note, 1 AS k")
    folder.check("SELECT note, x FROM t", "raw")
    folder.check(TOTALS, "summary")
    folder.write("c.parquet", "SELECT 1 AS k, 0.5::DOUBLE AS x")
    assert folder.check(TOTALS, "raw") == [[1, 3, 5.5]]
    assert "changed its type" in folder.sql("REFRESH MATERIALIZED VIEW v0").stderr
    folder.do(f"CREATE OR REPLACE MATERIALIZED VIEW v0 AS {TOTALS}")
    folder.check(TOTALS, "summary", "strict")


def test_a_half_written_file_is_an_error_until_it_is_whole(folder):
    whole = folder.write("a.parquet", "SELECT 1 AS k, 5 AS x").read_bytes()
    folder.attach(TOTALS)
    (folder.files / "_temporary").mkdir()
    (folder.files / "_temporary/0.parquet").write_bytes(whole[:50])
    folder.check(TOTALS, "summary", "strict")
    (folder.files / "b.parquet").write_bytes(whole[:50])
    assert "b.parquet" in folder.sql(TOTALS).stderr
    (folder.files / "b.parquet").write_bytes(whole)
    assert folder.check(TOTALS, "summary") == [[1, 2, 10]]


def test_precis_never_changes_the_folder(folder):
    path = folder.write("a.parquet", "SELECT 1 AS k, 5 AS x")
    folder.attach(TOTALS)
    for statement in ("COMPACT t", "INSERT INTO t VALUES (1, 2)"):
        assert "is attached" in folder.sql(statement).stderr
    folder.do("DROP TABLE t")
    assert list(folder.files.iterdir()) == [path]
    assert "precis's own files" in run("attach", "--data-dir", folder.data, "t", folder.data.parent).stderr


def test_a_server_gives_new_files_state_in_the_background(twins, tmp_path):
    files = tmp_path / "files"
    files.mkdir()

    def write(name, x):
        twins.judge.execute(f"COPY (SELECT 1 AS k, {x} AS x) TO '{tmp_path}/next.parquet'")
        (tmp_path / "next.parquet").rename(files / name)

    write("a.parquet", 5)
    twins.attach("t", files)
    twins.view("v", TOTALS)
    for name, x in [("b.parquet", 7), ("a.parquet", 9)]:
        twins.served(TOTALS)
        write(name, x)
        twins.compare(TOTALS)
        wait_until(lambda: twins.ask(TOTALS, "strict").status == 200)
    (files / "b.parquet").unlink()
    assert twins.served(TOTALS).json()["rows"] == [[1, 1, 9]]


def test_a_file_whose_times_depend_on_the_zone_of_the_query_gets_no_state(tmp_path):
    folder = Folder(tmp_path)
    folder.write("a.parquet", "SELECT TIMESTAMPTZ '2024-05-02 00:00:00+00' AS ts")
    folder.attach("SELECT min(ts) FROM t")
    folder.write("b.parquet", "SELECT TIMESTAMP '2024-05-01' AS ts")
    assert "is TIMESTAMP, and the table's" in folder.sql("REFRESH MATERIALIZED VIEW v0").stderr
    assert "2024-05-01 00:00:00+09" in folder.sql("SET TimeZone = 'Asia/Tokyo'; SELECT min(ts) FROM t").stdout


def test_a_missing_folder_shows_as_the_problem_of_its_views(twins, tmp_path):
    folder = tmp_path / "files"
    folder.mkdir()
    twins.judge.execute(f"COPY (SELECT 1 AS x) TO '{folder}/a.parquet'")
    twins.attach("gone", folder)
    twins.add("here", "SELECT 1 AS x")
    for table in ("gone", "here"):
        twins.view(f"of_{table}", f"SELECT sum(x) FROM {table}")
    folder.rename(tmp_path / "elsewhere")
    problems = {row[0]: row[-1] for row in twins.server.do("SHOW MATERIALIZED VIEWS").rows}
    assert (f"cannot list {folder}" in problems["of_gone"], problems["of_here"]) == (True, None)


HOURLY = "SELECT date_trunc('hour', ts) AS hour, k, count(*), sum(x), stddev(x) FROM t WHERE x >= 0 GROUP BY ALL"


def write_small_files(folder, count):
    """Some hours and groups span files. The fourth has no row that the view takes, and the fifth no time."""
    for n in range(count):
        time = "NULL::TIMESTAMP" if n == 4 else f"TIMESTAMP '2024-05-01' + to_minutes({40 * n} + i)"
        rows = f"SELECT {time} AS ts, i % 3 AS k, {-1 if n == 3 else 1} * (i + {n}) AS x FROM range(40) r(i)"
        folder.write(f"part={n % 2}/f{n:02}.parquet", rows)


def test_small_files_share_a_state_file_and_still_count_one_by_one(folder):
    write_small_files(folder, 12)
    of_a_part = "SELECT max(x) FROM t WHERE part = 1"
    folder.attach(HOURLY, of_a_part)
    assert len(list((folder.data / "state").iterdir())) == 2
    late = "SELECT k, sum(x) FROM t WHERE x >= 0 AND ts >= '2024-05-01 05:00' GROUP BY k"
    for gone in (None, "part=1/f11.parquet", "part=0/f04.parquet", "part=0/f00.parquet"):
        if gone:
            (folder.files / gone).unlink()
        for query in (HOURLY, late, of_a_part):
            folder.check(query, "summary", "strict")
    folder.write("part=1/f05.parquet", "SELECT TIMESTAMP '2024-05-01 06:00' AS ts, 1::BIGINT AS k, 900::BIGINT AS x")
    assert folder.check(of_a_part, "summary") == [[900]]
    # The second reads the state from memory.
    printed = folder.do(f"REFRESH MATERIALIZED VIEW v0; {HOURLY}; {HOURLY}", "strict").splitlines()
    assert [mismatch(Answer.parse(line), expected(folder.judge, HOURLY)) for line in printed] == [None, None]


def test_a_damaged_shared_state_file_is_built_again(folder):
    write_small_files(folder, 12)
    folder.attach(HOURLY)
    (shared,) = (folder.data / "state").iterdir()
    os.truncate(shared, 100)
    folder.check(HOURLY, "raw")
    folder.check(HOURLY, "summary", "strict")
    assert not shared.exists()


@pytest.mark.parametrize(
    ("odd", "view"),
    [
        ("SELECT 'x' AS text, now() AS ts", "SELECT sum(CAST(text AS INTEGER)) FROM t"),
        ("SELECT '1' AS text, TIMESTAMP '2024-05-01' AS ts", "SELECT max(ts) FROM t"),
    ],
)
def test_one_odd_file_among_many_costs_only_its_own_state(folder, odd, view):
    folder.write("first.parquet", "SELECT '1' AS text, now() AS ts")
    folder.attach(view)
    for n in range(10):
        folder.write(f"f{n}.parquet", odd if n == 5 else "SELECT '1' AS text, now() AS ts")
    assert "cannot cover f5.parquet" in folder.sql("REFRESH MATERIALIZED VIEW v0").stderr
    assert "1 of 11 segments are not covered" in folder.sql(view, "strict").stderr


def test_a_column_named_filename_is_not_taken_for_the_file(folder):
    for n in range(10):
        folder.write(f"f{n}.parquet", f"SELECT '{folder.files}/f0.parquet' AS FileName, {n} AS k, 1 AS x")
    folder.attach(TOTALS)
    (folder.files / "f0.parquet").unlink()
    assert len(folder.check(TOTALS, "summary", "strict")) == 9

"""`precis sql --spark`: on a real standalone cluster, and with faults that a stand-in for spark-submit injects."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from twins import wait_until

from harness import spark
from harness.servers import PRECIS
from harness.tables import Answer, expected, mismatch, reference, run

EXACT = """SELECT date_trunc('day', ts), service, count(*), sum(bytes), avg(latency), var_pop(latency),
    arg_max(service, ts) FROM http GROUP BY ALL"""
SKETCHED = (
    "SELECT service, count(DISTINCT user_id), quantile_cont(latency, 0.9) FROM http GROUP BY ALL "
    "/* precis: max_error=0.05, accuracy_metric=relative */"
)
VIEWS = f"CREATE MATERIALIZED VIEW exact AS {EXACT}; CREATE MATERIALIZED VIEW sketched AS {SKETCHED};"
WITHOUT_A_VIEW = [
    "SELECT user_id % 7, min(latency), count(DISTINCT bytes % 50) FROM http WHERE ts < now() GROUP BY ALL",
    "SELECT day, service, count(*) FILTER (bytes > 500) FROM http GROUP BY ROLLUP (day, service)",
]


class Lake:
    """Parquet files in Hive partitions, attached to two data folders: one for Spark, and one for a single process."""

    def __init__(self, folder, files):
        self.folder, self.files = folder / "it's a lake", 0
        self.data, self.single = folder / "data", folder / "single"
        self.judge = reference()
        self.add(files)
        for data in (self.data, self.single):
            assert run("attach", "--data-dir", data, "http", self.folder).returncode == 0
        self.judge.execute(f"CREATE VIEW http AS FROM {self.quoted('*/*.parquet')}")

    def quoted(self, name):
        return "'" + str(self.folder / name).replace("'", "''") + "'"

    def add(self, files):
        for number in range(self.files, self.files + files):
            (self.folder / f"day={number % 3}").mkdir(parents=True, exist_ok=True)
            rows = f"""SELECT TIMESTAMP '2024-05-01' + to_seconds(i * 7) AS ts, 's' || hash(i) % 5 AS service,
                (hash(i) >> 8) % 9000 / 10 AS latency, ((hash(i) >> 24) % 1000)::BIGINT AS bytes,
                ((hash(i) >> 32) % 20000)::BIGINT AS user_id FROM range({number * 3000}, {(number + 1) * 3000}) t(i)"""
            self.judge.execute(f"COPY ({rows}) TO {self.quoted(f'day={number % 3}/{number}.parquet')}")
        self.files += files

    def command(self, master):
        return [PRECIS, "sql", "--data-dir", self.data, "--format=json", "--spark", master]

    def strictly(self, statements, data=None):
        done = run("sql", "--data-dir", data or self.data, "--format=json", "--mode=strict", statements)
        assert done.returncode == 0, done.stderr
        return Answer.parse(done.stdout)

    def covered(self):
        return [row[3] for row in self.strictly("SHOW MATERIALIZED VIEWS").rows]

    def state_files(self):
        return len(list((self.data / "state").iterdir()))

    def check(self, line, query, execution):
        assert mismatch(Answer.parse(line), expected(self.judge, query)) is None
        assert json.loads(line)["execution"] == execution

    def check_exact_view(self):
        assert mismatch(self.strictly(EXACT), expected(self.judge, EXACT)) is None


def files_built(log):
    return [int(count) for count in re.findall(r"Spark built (\d+) state files", log)]


@pytest.fixture
def cluster(start):
    if not spark.is_installed():
        pytest.skip("Spark is not installed: `make spark` installs it")
    return start(spark.Spark())


@pytest.fixture
def slow_cluster(in_full, request):
    if not in_full:
        pytest.skip("only `make test-spark` runs the longer cases on Spark")
    return request.getfixturevalue("cluster")


def test_answers_equal_a_single_process_though_a_worker_is_killed(cluster, start, tmp_path):
    lake = Lake(tmp_path, 40)
    settings = {"spark.default.parallelism": "20", "spark.cores.max": "2"}
    settings["spark.scheduler.minRegisteredResourcesRatio"] = "1"
    precis = start(spark.Conversation(lake.command(cluster.url), cluster.environment(settings)))
    precis.send(VIEWS)
    wait_until(lambda: lake.state_files() >= 6 or precis.process.poll() is not None)
    cluster.kill_a_worker()
    assert lake.state_files() < 80, "the work was over before the worker was killed"
    lake.check(precis.ask(EXACT + ";"), EXACT, "summary")

    lake.add(3)
    lake.check(precis.ask(EXACT + ";"), EXACT, "summary")
    sketched = Answer.parse(precis.ask(SKETCHED + ";"))
    lake.check(precis.ask(WITHOUT_A_VIEW[0] + ";"), WITHOUT_A_VIEW[0], "raw")
    assert precis.finish() == 0, precis.log
    assert files_built(precis.log) == [40, 40, 3, 3, 43]
    assert precis.log.count("Spark started") == 1

    lake.check_exact_view()
    assert mismatch(sketched, lake.strictly(VIEWS + SKETCHED, lake.single)) is None
    assert mismatch(lake.strictly(SKETCHED), sketched) is None
    assert lake.state_files() == 2 * 43


def test_speculative_tasks_count_once(slow_cluster, start, tmp_path):
    lake = Lake(tmp_path, 9)
    eager = {"": "true", ".interval": "10ms", ".multiplier": "0", ".quantile": "0", ".minTaskRuntime": "1ms"}
    settings = {f"spark.speculation{name}": value for name, value in eager.items()}
    events = {"enabled": "true", "dir": str(tmp_path), "compress": "false", "rolling.enabled": "false"}
    settings |= {f"spark.eventLog.{name}": value for name, value in events.items()}
    precis = start(spark.Conversation(lake.command(slow_cluster.url), slow_cluster.environment(settings)))
    lake.check(precis.ask(VIEWS + EXACT + ";"), EXACT, "summary")
    for query in WITHOUT_A_VIEW:
        lake.check(precis.ask(query + ";"), query, "raw")
    assert precis.finish() == 0, precis.log
    assert files_built(precis.log) == [9] * 4
    assert '"Speculative":true' in next(tmp_path.glob("app-*")).read_text()


def test_a_backfill_resumes_after_precis_is_killed(slow_cluster, start, tmp_path):
    lake = Lake(tmp_path, 60)
    environment = slow_cluster.environment({"spark.default.parallelism": "60"}) | {"TMPDIR": str(slow_cluster.folder)}
    command = [*lake.command(slow_cluster.url), f"CREATE MATERIALIZED VIEW exact AS {EXACT}"]
    precis = start(spark.Conversation(command, environment))
    wait_until(lambda: lake.state_files() and any(lake.covered()))
    precis.process.kill()
    wait_until(lambda: not spark.members(precis.process.pid))
    assert not [path for path in slow_cluster.folder.glob("precis-spark-*") if path.is_dir()]
    [before] = lake.covered()
    assert 0 < before < 60

    again = subprocess.run(command, env=environment, capture_output=True, text=True, check=True)
    assert files_built(again.stderr) == [60 - before]
    lake.check_exact_view()
    assert lake.state_files() == 60


def test_a_task_that_keeps_failing_names_its_cause(slow_cluster, tmp_path):
    lake = Lake(tmp_path, 2)
    # A folder of the driver's that the executors lack.
    command = [PRECIS, "sql", "--data-dir", "/proc/self/cwd/data", "--spark", slow_cluster.url, VIEWS]
    environment = slow_cluster.environment() | {"TMPDIR": str(slow_cluster.folder)}
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, check=False)
    assert done.returncode == 1
    assert "Spark failed: an executor cannot write to" in done.stderr
    assert lake.covered() == []


@pytest.fixture
def faulty(tmp_path_factory):
    """Runs statements with a fault between precis and its tasks."""
    folder = tmp_path_factory.mktemp("bin")
    (folder / "spark-submit").write_text(
        f'#!/bin/sh\nexec "{sys.executable}" "{Path(__file__).with_name("spark_stand_in.py")}" "$@"\n'
    )
    (folder / "spark-submit").chmod(0o700)

    def run_with(fault, lake, *arguments):
        environment = os.environ | {"PATH": str(folder), "FAULT": fault, "TMPDIR": str(folder)}
        command = [*lake.command("spark://stand-in"), *arguments]
        return subprocess.run(command, env=environment, capture_output=True, text=True, check=False)

    return run_with


def test_a_task_that_reports_twice_counts_once(faulty, tmp_path):
    lake = Lake(tmp_path, 4)
    done = faulty("twice", lake, f"CREATE MATERIALIZED VIEW exact AS {EXACT}", *WITHOUT_A_VIEW)
    for line, query in zip(done.stdout.splitlines(), WITHOUT_A_VIEW, strict=True):
        lake.check(line, query, "raw")
    assert files_built(done.stderr) == [4, 4, 4]
    lake.check_exact_view()
    assert lake.state_files() == 4


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("crash", "Spark failed: it is out of memory"),
        ("lost", "lost the results"),
        ("cut", "is not as an executor wrote it"),
        ("not shared", "an executor does not see it"),
    ],
)
def test_only_checked_state_is_committed_and_the_statement_resumes(faulty, tmp_path, fault, cause):
    lake = Lake(tmp_path, 4)
    create = f"CREATE MATERIALIZED VIEW exact AS {EXACT}"
    failed = faulty(fault, lake, create)
    assert (failed.returncode, lake.covered()) == (1, [3])
    assert cause in failed.stderr and "covers 3 of its 4 segments" in failed.stderr
    assert files_built(faulty("none", lake, create).stderr) == [1]
    lake.check_exact_view()
    assert "already a view" in faulty("none", lake, create).stderr


def test_a_query_fails_with_spark_and_is_not_run_here_instead(faulty, tmp_path):
    failed = faulty("no start", Lake(tmp_path, 1), WITHOUT_A_VIEW[0])
    assert (failed.returncode, failed.stdout) == (1, "")
    assert "Spark failed: that is no master" in failed.stderr


def test_spark_starts_only_for_work_that_it_can_do(faulty, tmp_path):
    lake = Lake(tmp_path, 2)
    assert run("sql", "--data-dir", lake.data, VIEWS).returncode == 0
    median = "SELECT median(latency) FROM http"
    done = faulty("no start", lake, EXACT, median, f"EXPLAIN {WITHOUT_A_VIEW[0]}")
    served, unserved, explained = done.stdout.splitlines()
    lake.check(served, EXACT, "summary")
    lake.check(unserved, median, "raw")
    assert "covers 0 of 2 segments; the cluster reads 2" in explained
    lake.add(1)
    assert "1 of 3 segments are not covered" in faulty("no start", lake, "--mode=strict", EXACT).stderr


def test_an_expression_that_fails_gives_the_error_of_the_raw_rows(faulty, tmp_path):
    failed = faulty("none", Lake(tmp_path, 2), "SELECT sum(service::INTEGER) FROM http")
    assert failed.returncode == 1
    assert "precis: Conversion Error" in failed.stderr


def test_without_spark_submit(tmp_path):
    lake = Lake(tmp_path, 1)
    command = [*lake.command("local"), VIEWS]
    done = subprocess.run(command, env=os.environ | {"PATH": ""}, capture_output=True, text=True, check=False)
    assert (done.returncode, lake.covered()) == (1, [])
    assert "--spark needs spark-submit on PATH" in done.stderr

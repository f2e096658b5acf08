"""What a view may be, what it serves, and the traps that other products have fallen into."""

import threading

import pytest
from checks import eventually
from twins import Twins

from harness.client import Client
from harness.tables import Answer, Tables, expected, mismatch, run


def events(first, count, start="2024-05-01", step="10 minutes"):
    return f"""SELECT TIMESTAMP '{start}' + (i - {first}) * INTERVAL '{step}' AS ts, 's' || i % 3 AS service,
               CAST(i % 7 AS INTEGER) AS size, i % 50 AS user_id, CAST(i * 37 % 101 AS DOUBLE) AS latency
               FROM range({first}, {first + count}) AS numbers(i)"""


DAILY = "SELECT date_trunc('day', ts) AS day, service, count(*), sum(size) FROM t GROUP BY ALL"


def test_s1_the_open_bucket(twins):
    twins.add("t", events(0, 72, "2024-05-10"))
    twins.view("daily", DAILY)
    twins.served(DAILY)
    twins.add("t", f"{events(100, 30, '2024-05-10 13:00')} UNION ALL {events(200, 5, '2024-05-03')}")
    assert twins.served(DAILY).pieces == {"reused": 2, "built": 0}


def test_s3_the_clock_change(twins):
    twins.add("t", "SELECT TIMESTAMPTZ '2024-10-25 22:00:00+00' + to_hours(i) AS ts FROM range(73) AS hours(i)")
    days = "SELECT date_trunc('day', ts), count(*) FROM t GROUP BY 1 ORDER BY 1"
    hours = days.replace("'day'", "'hour'")
    twins.view("utc", hours)
    twins.served(days)
    twins.set_zone("Europe/Paris")
    twins.unserved(days, "made in the time zone UTC")
    twins.unserved(hours, "made in the time zone UTC")
    twins.served("SELECT count(*) FROM t WHERE ts >= '2024-10-27' AND ts < '2024-10-28'")
    twins.view("paris", hours)
    assert [count for _, count in twins.served(days).json()["rows"]] == [24, 25, 24]
    assert len(twins.served(hours).json()["rows"]) == 72
    # A view keeps its own zone for the rows that come later.
    twins.add("t", "SELECT TIMESTAMPTZ '2024-10-27 23:30:00+00' AS ts")
    twins.served(days)


def test_s4_which_count(twins):
    twins.add(
        "t", "SELECT DATE '2024-05-01' AS day, CASE WHEN i >= 4 THEN repeat('x', i) END AS note FROM range(10) r(i)"
    )
    twins.view("notes", "SELECT day, count(note) FROM t GROUP BY day")
    assert twins.served("SELECT count(*), count(note) FROM t").json()["rows"] == [[10, 6]]
    twins.unserved("SELECT avg(length(note)) FROM t", "it holds no avg")


def test_s5_a_query_during_compaction_counts_each_row_once(twins):
    twins.add("t", events(0, 10))
    twins.view("daily", DAILY)
    seen, done = set(), threading.Event()

    def keep_asking(mode):
        client = Client(twins.server.port)
        while not done.is_set():
            reply = client.request("POST", "/precis/sql", b"SELECT sum(size) FROM t", {"X-Precis-Mode": mode})
            seen.add((reply.status, str(reply.json().get("rows"))))

    askers = [threading.Thread(target=keep_asking, args=[mode]) for mode in ("strict", "raw")]
    for asker in askers:
        asker.start()
    try:
        for _ in range(8):
            twins.add("t", "SELECT * REPLACE (0 AS size) FROM t LIMIT 3")
            twins.server.do("COMPACT t")
    finally:
        done.set()
        for asker in askers:
            asker.join()
    assert seen == {(200, "[[24]]")}
    assert twins.served(DAILY).pieces["reused"] == 1


def test_s6_a_view_slower_than_the_table_is_left_alone(twins):
    twins.add("t", "SELECT i // 2 AS id, i % 5 AS size FROM range(700000) AS numbers(i)")
    twins.view("by_id", "SELECT id, sum(size) FROM t GROUP BY id")
    query = "SELECT id, sum(size) FROM t WHERE id = 777 GROUP BY id"
    assert "reading the raw rows is cheaper" in twins.compare(query).reason
    twins.served(query)
    twins.served("SELECT sum(size) FROM t", "auto")


def test_s7_null_on_neither_side(twins):
    twins.add("t", f"{events(0, 300)} UNION ALL BY NAME (SELECT 's0' AS service UNION ALL BY NAME SELECT 5 AS size)")
    twins.view("small", "SELECT date_trunc('day', ts), count(*) FROM t WHERE size < 4 GROUP BY 1")
    twins.unserved("SELECT count(*) FROM t", "it holds only the rows with")
    twins.served("SELECT count(*) FROM t WHERE size < 4")
    twins.served("SELECT count(*) FROM t WHERE size < 4 AND ts < '2024-05-02'")


def test_s8_counting_nothing(twins):
    twins.add("t", events(0, 0))
    twins.view("daily", DAILY)
    for condition in ("true", "service = 'absent'"):
        reply = twins.served(f"SELECT count(*), sum(size) FROM t WHERE {condition}")
        assert (reply.json()["rows"], reply.json()["columns"][0]["type"]) == ([[0, None]], "BIGINT")
        twins.add("t", events(0, 9))


def test_s10_state_is_not_changed_by_reading_it(twins):
    twins.add("t", events(0, 2000))
    keys = ["service", "size", "user_id", "date_trunc('day', ts)"]
    twins.view("fine", f"SELECT {', '.join(keys)}, sum(latency), stddev(latency) FROM t GROUP BY ALL")
    for count in [4, 3, 2, 1, 0, 1, 2, 3, 4]:
        grouped = f"SELECT {', '.join([*keys[:count], 'sum(latency) AS s, stddev(latency) AS d'])} FROM t GROUP BY ALL"
        twins.served(f"SELECT sum(s), max(d) FROM ({grouped})")


def test_s11_sums_keep_every_digit(twins):
    twins.add("t", "SELECT unnest([9007199254740992, 1]) AS x")
    twins.view("total", "SELECT sum(x) FROM t")
    assert twins.served("SELECT sum(x) FROM t").json()["rows"] == [[9007199254740993]]
    twins.add("t", "SELECT 9223372036854775807 AS x FROM range(3)")
    twins.server.do("COMPACT t")
    twins.served("SELECT sum(x) FROM t")


def test_s13_an_estimate_does_not_depend_on_the_order_of_merges(twins):
    parts = [f"SELECT i * 7 % 30011 AS x FROM range({1500 * part}, {1500 * part + 2000}) r(i)" for part in range(20)]
    query = "SELECT count(DISTINCT x) FROM {} /* precis: max_error=0.05 */"
    estimates = set()
    for table, order in [("a", parts), ("b", parts[7:][::-1] + parts[:7])]:
        twins.add(table, order[0])
        twins.view(f"of_{table}", query.format(table))
        for part in order[1:]:
            twins.add(table, part)
        for step in ("SELECT 1", "SELECT 1", f"COMPACT {table}"):
            estimates.add(twins.server.do(f"{step}; {query.format(table)}", "strict").rows[0][0])
    assert len(estimates) == 1
    assert 0 < abs(estimates.pop() - 30011) < 0.05 * 30011


def test_time_ranges_take_their_edges_from_raw_rows(twins):
    for day in range(1, 5):
        twins.add("t", events(144 * day, 144, f"2024-05-0{day}"))
    twins.view("daily", DAILY)
    twins.served("SELECT sum(size) FROM t WHERE ts >= '2024-05-02' AND ts < '2024-05-04'")
    cut = "SELECT service, sum(size) FROM t WHERE ts > '2024-05-01 12:00' AND ts <= '2024-05-04' GROUP BY 1"
    assert twins.served(cut, "auto").pieces == {"reused": 4, "built": 2}
    assert "cuts a bucket" in twins.ask(cut, "strict").json()["error"]
    assert "raw rows of 2 fill the edges" in twins.ask(f"EXPLAIN {cut}").json()["rows"][0][1]
    twins.unserved(
        "SELECT count(*) FROM t WHERE ts > '2024-05-02 01:00' AND ts < '2024-05-02 09:00'", "none of its buckets"
    )


@pytest.mark.parametrize("zone", ["UTC", "Asia/Kathmandu"])
def test_a_trailing_window_moves_with_the_clock(twins, zone):
    twins.set_zone(zone)
    # No row lies within five minutes of the window's start.
    twins.add("t", "SELECT CAST(now() AS TIMESTAMP) - to_minutes(10 * i + 5) AS ts FROM range(100) AS steps(i)")
    twins.view("hourly", "SELECT date_trunc('hour', ts), count(*) FROM t GROUP BY 1")
    assert twins.served("SELECT count(*) FROM t WHERE ts > now() - INTERVAL 5 HOUR", "auto").json()["rows"] == [[30]]
    for clock in ("now()", "current_localtimestamp()", "age(TIMESTAMP '2000-01-01') + current_localtimestamp()"):
        readings = {str(twins.server.do(f"SELECT count(*), {clock}, random() FROM t").rows[0][1]) for _ in range(40)}
        assert len(readings) > 10


def test_the_cheapest_view_serves_and_explain_names_it(twins):
    twins.add("t", events(0, 3000))
    twins.view("by_user", "SELECT service, user_id, count(*) FROM t GROUP BY ALL")
    twins.view("by_service", "SELECT service, count(*) FROM t GROUP BY ALL")

    def account(query):
        (key, text), (plan_key, _) = twins.server.do(f"EXPLAIN {query}", "strict").rows
        assert (key, plan_key) == ("precis", "physical_plan")
        return text

    assert account("SELECT count(*) FROM t") == "table t: view by_service covers 1 of 1 segments"
    assert "view by_user covers" in account("SELECT user_id % 2, count(*) FROM t GROUP BY 1")
    assert "view by_user: it holds no sum" in account("SELECT sum(size) FROM t")
    assert "not an aggregate" in account("FROM t LIMIT 1")
    assert twins.ask("SELECT count(*) FROM t", "raw").execution == "raw"
    twins.server.do("DROP MATERIALIZED VIEW by_service")
    assert "view by_user covers" in account("SELECT count(*) FROM t")


def test_folded_state_is_not_grouped_again_by_its_own_keys(twins):
    measures = """count(*), count(size) FILTER (size > 9), sum(size), avg(size), avg(latency) FILTER (size > 9),
        count_if(size > 3), min(service), arg_max(latency, ts), bit_xor(size)"""
    query = f"SELECT user_id, service, {measures} FROM t GROUP BY ALL"
    twins.add("t", events(0, 200))
    twins.view("users", query)
    for month in (6, 7):
        twins.served(query)
        twins.served(f"FROM ({query}) WHERE user_id > 7 AND #3 > 1")
        assert "GROUP_BY" not in twins.ask(f"EXPLAIN {query}").json()["rows"][1][1]
        twins.served(f"SELECT user_id, {measures} FROM t GROUP BY ALL")
        twins.served(f"SELECT user_id, service, {measures} FROM t GROUP BY ROLLUP (user_id, service)")
        twins.add("t", events(100 * month, 200, f"2024-{month}-01"))
    # A new process reads the three state files, which share groups.
    once = run("sql", "--data-dir", twins.server.data, "--mode=strict", "--format=json", query)
    assert mismatch(Answer.parse(once.stdout), expected(twins.judge, query)) is None


def test_what_only_looks_like_the_view_is_not_served(twins):
    twins.add("t", f"SELECT *, [0.0::DOUBLE, -0.0::DOUBLE][1 + size % 2] AS zero FROM ({events(0, 300)})")
    twins.view("v", "SELECT service, zero, date_trunc('week', ts), count(*), sum(size) FROM t GROUP BY ALL")
    twins.served("SELECT count(*) FROM t WHERE zero = 0")
    for query, reason in [
        ("SELECT signbit(zero), count(*) FROM t GROUP BY 1", "do not allow grouping by"),
        ("SELECT month(ts), count(*) FROM t GROUP BY 1", "do not allow grouping by"),
        ("SELECT sum(DISTINCT size) FROM t", "it holds no sum(DISTINCT"),
        ("SELECT count(*) FROM t WHERE random() < 2", "not deterministic"),
        ("SELECT count(*) FROM (FROM t LIMIT 5)", "LIMIT"),
        ("SELECT count(*) FROM t AS a JOIN t AS b USING (ts)", "join"),
        ("SELECT count(*) FROM t WHERE service COLLATE NOCASE = 'S1'", "collation"),
        ("SELECT count(*) FROM t WHERE list_filter([service], x -> x = 's1') = []", "cannot follow"),
        ("SELECT DISTINCT ON (service) service, size FROM t ORDER BY service, size", "one of several rows"),
    ]:
        twins.unserved(query, reason)
    mixed = twins.compare("SELECT count(*) FROM t WHERE size > (SELECT sum(size) / count(*) FROM t)")
    assert (mixed.execution, "no view serves it" in mixed.reason) == ("summary", True)


def test_errors_are_those_of_the_raw_rows(twins):
    twins.add("t", "FROM (VALUES ('1', 'a', 1.0::DOUBLE), ('x', 'b', 'inf'), ('x', 'b', 2)) AS v(code, kind, x)")
    twins.view("v", "SELECT code, kind, count(*), stddev(x) FROM t GROUP BY ALL")
    for query in ("SELECT stddev(x) FROM t", "SELECT CAST(code AS INTEGER), count(*) FROM t GROUP BY 1"):
        assert twins.ask(query).status == twins.ask(query, "strict").status == 400
        assert twins.ask(query).body == twins.ask(query, "raw").body
    twins.served("SELECT CAST(code AS INTEGER), count(*) FROM t WHERE kind = 'a' GROUP BY 1")


def test_a_view_that_fails_on_new_rows_does_not_keep_them_out(twins):
    twins.add("t", "SELECT '1' AS code, 'a' AS kind")
    twins.view("v", "SELECT kind, sum(CAST(code AS INTEGER)) FROM t GROUP BY ALL")
    twins.add("t", "SELECT 'x' AS code, 'b' AS kind")
    assert twins.served("SELECT kind, count(*) FROM t GROUP BY 1", "auto").pieces == {"reused": 1, "built": 1}
    again = twins.ask("CREATE OR REPLACE MATERIALIZED VIEW v AS SELECT max(CAST(code AS INTEGER)) FROM t")
    assert "Could not convert string 'x'" in again.json()["error"]
    assert ["kind" in row[7] for row in twins.server.do("SHOW MATERIALIZED VIEWS").rows] == [True]


def test_other_views_are_refused_with_the_reason(twins):
    twins.add("t", events(0, 5))
    twins.view("taken", DAILY)
    for rest, reason in [
        ("v AS FROM t", "no aggregate"),
        ("v AS SELECT median(size) FROM t", "allow an error"),
        ("v AS SELECT approx_count_distinct(size) FROM t", "count(DISTINCT x)"),
        ("v AS SELECT string_agg(service, ',') FROM t", "string_agg has no state"),
        ("v AS SELECT first(size ORDER BY ts) FROM t", "ORDER BY"),
        ("v AS SELECT service, count(*) FROM t GROUP BY 1 HAVING count(*) > 1", "HAVING"),
        ("v AS SELECT service, count(*) FROM t GROUP BY 1 LIMIT 1", "LIMIT"),
        ("v AS SELECT service, count(*) FROM t GROUP BY ROLLUP (1)", "grouping sets"),
        ("v AS SELECT sum(count(*)) OVER () FROM t GROUP BY service", "window"),
        ("v AS SELECT count(*) FROM t AS a, t AS b", "join"),
        ("v AS SELECT max(n) FROM (SELECT count(*) AS n FROM t GROUP BY size)", "another aggregate"),
        ("v AS SELECT count(*) FROM range(3)", "other than a table"),
        ("v AS SELECT count(*) FROM t WHERE ts > now() - INTERVAL 1 DAY", "current time"),
        ("v AS SELECT random() < 0.5, count(*) FROM t GROUP BY 1", "not deterministic"),
        ("v AS SELECT sum(absent) FROM t", "absent"),
        ("v SELECT count(*) FROM t", "the statement's form"),
        ("TAKEN AS SELECT count(*) FROM t", "already a view"),
    ]:
        reply = twins.ask(f"CREATE MATERIALIZED VIEW {rest}")
        assert (reply.status, reason in reply.json()["error"]) == (400, True), reply.body
    assert len(twins.server.do("SHOW MATERIALIZED VIEWS").rows) == 1


def test_state_that_outgrows_its_memory_is_read_from_its_files(start, tmp_path):
    twins = Twins(start(Tables("--memory-limit", "64MiB")), tmp_path)
    for part in range(8):
        twins.add("t", f"SELECT repeat('x', 1000) || i AS wide, i FROM range({5000 * part}, {5000 * part + 5000}) r(i)")
        if part == 0:
            twins.view("v", "SELECT wide, sum(i) FROM t GROUP BY wide")
        twins.served("SELECT right(wide, 1), sum(i) FROM t GROUP BY 1")


def test_odd_names_stay_text(twins):
    table, column = '"a \'b"";--"', '"{x} ""y\'"'
    assert twins.server.append("a%20'b%22;--", '"{x} ""y\'",n\nk,1\nk,2\n').status == 200
    twins.server.do(f'CREATE MATERIALIZED VIEW "v;\'" AS SELECT {column}, sum(n) FROM {table} GROUP BY 1')
    assert twins.server.do(f"SELECT sum(n) FROM {table} WHERE {column} <> '{{0}}'", "strict").rows == [[3]]


class TestSketches:
    ROWS = """SELECT i % 4 AS k, hash(i) % 20000 AS user_id, CAST(1 + hash(i + 1) % 100000 AS DOUBLE) AS latency
              FROM range({}, {}) AS numbers(i)"""
    QUERY = "SELECT k, count(DISTINCT user_id) AS users, quantile_cont(latency, 0.9) AS p90 FROM t GROUP BY k"
    TARGET = " /* precis: max_error=0.03 */"

    @pytest.fixture(autouse=True)
    def sketched(self, twins):
        twins.add("t", self.ROWS.format(0, 60_000))
        twins.view("v", self.QUERY + self.TARGET)
        twins.add("t", self.ROWS.format(60_000, 100_000))

    def within(self, twins, query, target, error):
        reply = twins.ask(query + target, "strict")
        assert reply.status == 200, reply.body
        ours, theirs = Answer.parse(reply.body), expected(twins.judge, query)
        assert ours.columns == theirs.columns
        assert ours.rows != theirs.rows
        for own, other in zip(ours.rows, theirs.rows, strict=True):
            assert own == pytest.approx(other, rel=error)
        return reply

    def test_estimates_meet_their_target(self, twins):
        reply = self.within(twins, f"{self.QUERY} ORDER BY k", self.TARGET, 0.03)
        assert (
            reply.headers["X-Precis-Accuracy"] == "max_error=0.03, failure_probability=0.01, accuracy_metric=relative"
        )
        rolled = "SELECT count(DISTINCT user_id), median(latency) FILTER (WHERE k < 2) FROM t"
        self.within(twins, rolled, " -- precis: max_error=0.1", 0.1)
        ranks = twins.server.do(f"SELECT quantile_cont(latency, [0.1, 0.5]) FROM t{self.TARGET}", "strict")
        assert [float(value) for value in ranks.rows[0][0]] == pytest.approx([10_000, 50_000], rel=0.05)

    def test_other_families(self, twins):
        target = " /* precis: max_error=0.01, accuracy_metric=rank */"
        twins.view("ranks", f"SELECT k, median(latency) FROM t GROUP BY k{target}")
        reply = self.within(twins, "SELECT quantile_cont(latency, 0.5) FROM t", target, 0.02)
        assert reply.headers["X-Precis-Accuracy"].endswith("rank")

    def test_the_norm_and_the_heaviest_keys(self, twins):
        skewed = "SELECT CASE WHEN user_id % 3 = 0 THEN 'a, ' || user_id % 15 ELSE 'b' || user_id END AS key, k FROM t"
        counts = f"SELECT key, count(*) AS c FROM ({skewed}) GROUP BY key"
        norm, top = f"SELECT sqrt(sum(c * c)) FROM ({counts})", f"{counts} ORDER BY c DESC LIMIT 5"
        twins.view("norm", norm + self.TARGET)
        twins.view("top", f"{top} /* precis: max_error=0.002 */")
        twins.add("t", self.ROWS.format(100_000, 110_000))
        self.within(twins, norm, self.TARGET, 0.03)
        ours = dict(twins.server.do(f"{top} /* precis: max_error=0.002 */", "strict").rows)
        theirs = dict(expected(twins.judge, top).rows)
        assert ours == pytest.approx(theirs, abs=0.002 * 110_000)
        twins.unserved(f"SELECT sum(c * c) FROM ({counts}){self.TARGET}", "do not allow grouping")
        twins.unserved(f"FROM ({counts} ORDER BY c DESC) ORDER BY key LIMIT 5{self.TARGET}", "do not allow grouping")
        twins.unserved(f"SELECT c * 2 FROM ({top}){self.TARGET}", "do not allow grouping")

    @pytest.mark.parametrize("keys", ["name", "number", "name, number"])
    def test_the_heaviest_keys_may_be_null_or_look_like_it(self, twins, keys):
        step = "floor(sqrt(i % 36))::INTEGER"
        names = f"[NULL, 'NULL', '', '[a, b]', 'ÿ', 'it''s'][6 - {step}]"
        twins.add("odd", f"SELECT {names} AS name, nullif({step}, 4) AS number FROM range(36000) r(i)")
        top = f"SELECT {keys}, count(*) AS c FROM odd GROUP BY ALL ORDER BY c DESC LIMIT 5"
        twins.view("top", f"{top} /* precis: max_error=0.002 */")
        reply = twins.served(f"{top} /* precis: max_error=0.002 */")
        assert reply.headers["X-Precis-Accuracy"].endswith("l1_share")

    def test_no_estimate_is_given_where_its_bound_would_not_hold(self, twins):
        twins.unserved(self.QUERY, "states no accuracy target")
        twins.unserved(f"{self.QUERY} /* precis: max_error=0.002 */", "too small")
        twins.unserved(f"{self.QUERY} /* precis: max_error=0.03, accuracy_metric=absolute */", "another metric")
        for query in (
            f"{self.QUERY} HAVING users > 14200",
            f"{self.QUERY} ORDER BY users DESC, k LIMIT 2",
            f"WITH a AS ({self.QUERY}) SELECT users - 14000 FROM a",
            f"SELECT sum(p90) FROM ({self.QUERY})",
        ):
            twins.unserved(query + self.TARGET, "must then be exact")
        assert "max_eror" in twins.ask(f"{self.QUERY} -- precis: max_eror=1").json()["error"]

    def test_a_result_too_large_for_the_sketch_is_exact(self, twins):
        query = "SELECT user_id % 500, count(DISTINCT latency) FROM t GROUP BY 1"
        twins.view("few", f"{query} /* precis: max_error=0.3, accuracy_scope=per_value, failure_probability=0.2 */")
        whole = f"{query} /* precis: max_error=0.3, failure_probability=0.2 */"
        assert "for at most" in twins.ask(whole, "strict").json()["error"]
        assert twins.compare(whole).headers["X-Precis-Accuracy"] == "exact"

    def test_nan_makes_a_quantile_exact(self, twins):
        twins.add("t", "SELECT 1::BIGINT AS k, 1::UBIGINT AS user_id, 'nan'::DOUBLE AS latency")
        assert twins.compare(self.QUERY + self.TARGET).headers["X-Precis-Accuracy"] == "exact"


def test_a_plan_that_is_kept_does_not_stop_the_clock(twins):
    twins.add("e", "SELECT localtimestamp + range * INTERVAL 1 SECOND AS ts FROM range(-5, 600)")
    twins.view("v", "SELECT date_trunc('second', ts), count(*) FROM e GROUP BY ALL")
    query = "SET TimeZone = 'UTC'; SELECT count(*) FROM e WHERE ts < date_trunc('second', localtimestamp)"
    (first,) = [twins.server.do(query, "strict").rows for _ in range(3)][-1]
    eventually(lambda: twins.server.do(query, "strict").rows[0] > first)


def test_a_distinct_estimate_does_not_depend_on_how_its_state_is_cut(twins):
    """Around the 512 values up to which this sketch is exact, with repeats, and with panes of either form."""
    sizes = [1, 300, 511, 512, 513, 700, 20_000]
    rows = f"""SELECT TIMESTAMP '2024-05-01' + to_hours(CAST(hash(i) % 40 AS BIGINT) * (i % 3)) AS ts, size,
        nullif(i % (size + 1), 0) AS x FROM unnest({sizes}) AS sizes(size), range(3 * size + 3) AS steps(i)"""
    target = "/* precis: max_error=0.05, accuracy_scope=per_value */"
    answers = []
    for table, keys in [("whole", "size"), ("cut", "size, date_trunc('hour', ts)")]:
        twins.add(table, rows)
        twins.view(f"of_{table}", f"SELECT {keys}, count(DISTINCT x) FROM {table} GROUP BY ALL {target}")
        query = f"SELECT size, count(DISTINCT x) FROM {table} GROUP BY size ORDER BY size {target}"
        answers += [twins.server.do(query, "strict").rows for _ in range(2)]
    assert answers == [answers[0]] * 4
    assert answers[0][:3] == [[size, size] for size in sizes[:3]]
    assert [count for _, count in answers[0]] == pytest.approx(sizes, rel=0.05)

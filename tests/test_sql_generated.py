"""Generated tables, views and queries, each answer compared with DuckDB's over the raw rows."""

import collections
import os

import duckdb
import pytest
from sql_cases import Cases, rows

from harness.tables import expected

SEEDS = int(os.environ.get("PRECIS_SQL_SEEDS", 10))
QUERIES = 200


@pytest.mark.parametrize("seed", range(SEEDS))
def test_answers_equal_raw_duckdb(twins, seed, record_property):
    cases = Cases(seed)
    pick = cases.chance
    # Ten small segments share a state file.
    early, segments = pick.choice([0, 500]), 10 if seed % 3 else 1
    for segment in range(segments):
        twins.add("t", rows(seed, segment * early // segments, early // segments, cases.time_type))
    twins.set_zone(["UTC", "Europe/Paris", "UTC", "Asia/Kathmandu"][seed % 4])
    views = [cases.view() for _ in range(3)]
    for place, view in enumerate(views):
        twins.view(f"v{place}", view.query)
        twins.add("t", rows(seed, 500 * (place + 1), pick.choice([1, 200, 400]), cases.time_type))

    counts = collections.Counter()
    for turn in range(QUERIES):
        if turn == QUERIES // 2:
            twins.server.do("COMPACT t")
        if turn == QUERIES * 9 // 10:
            twins.set_zone(pick.choice(["UTC", "America/St_Johns"]))
        query, ordered = cases.query(pick.choice(views))
        try:
            expected(twins.judge, query) if "TIMESTAMP_NS" in cases.time_type else None
        except duckdb.Error:
            assert twins.ask(query).status == 400
            continue
        reply = twins.compare(query, ordered=ordered)
        counts[reply.execution] += 1
        if reply.execution == "summary" and reply.pieces["built"] > 0:
            counts["with raw edges"] += 1
        elif "cheaper" in reply.reason and twins.ask(query, "strict").status == 200:
            counts[twins.compare(query, "strict", ordered).execution] += 1
    record_property("answers", dict(counts))
    print(counts)
    assert counts["summary"] >= QUERIES * 0.4, counts
    assert "failed" not in twins.server.log

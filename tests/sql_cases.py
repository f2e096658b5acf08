"""Seeded tables, views, and queries that are often, but not always, within a view's reach."""

import random
from dataclasses import dataclass
from datetime import datetime, timedelta

START = datetime(2024, 10, 1)
SPAN = timedelta(days=70)
TIME_TYPES = ["TIMESTAMP", "TIMESTAMPTZ", "TIMESTAMP_NS", "TIMESTAMP", "DATE"]

BUCKETS = ["date_trunc('hour', ts)", "time_bucket(INTERVAL '15 minutes', ts)", "date_trunc('day', ts)"]
DAY_BUCKETS = ["CAST(ts AS DATE)", "date_trunc('week', ts)", "date_trunc('month', ts)"]
OVER_TIME = [
    *BUCKETS,
    *DAY_BUCKETS,
    *DAY_BUCKETS,
    "time_bucket(INTERVAL '6 hours', ts)",
    "time_bucket(INTERVAL '2 months', ts)",
    "date_trunc('quarter', ts)",
    "year(ts)",
    "month(ts)",
    "dayname(ts)",
    "extract(hour FROM ts)",
    "strftime(ts, '%Y-%m')",
]
# Each key, with expressions and conditions over it.
KEYS = {
    "service": (
        ["upper(service)", "coalesce(service, 'none')", "service || '!'", "length(service)"],
        ["service = 's1'", "service IN ('s0', 'it''s')", "service LIKE 's%'", "service IS NULL", "service <> 's2'"],
    ),
    "status": (
        ["status // 100", "CASE WHEN status >= 400 THEN 'bad' WHEN status = 200 THEN 'ok' END", "status * 1.5"],
        ["status >= 400", "status BETWEEN 200 AND 300", "status NOT IN (200, 500)", "NOT status = 200 OR status < 0"],
    ),
    "ok": (["NOT ok", "CAST(ok AS INTEGER)"], ["ok", "ok IS NOT TRUE", "ok IS DISTINCT FROM false"]),
    "size % 3": (["size % 3 + 1"], ["size % 3 = 1"]),
    "weight": (["weight > 0", "CAST(weight AS VARCHAR)"], ["weight > 0.25", "weight = 0"]),
}
MEASURES = [
    ["count(latency)"],
    ["count(service)"],
    ["sum(size)"],
    ["sum(big)"],
    ["sum(price)"],
    ["sum(price * small)"],
    ["avg(latency)", "sum(latency)", "count(latency)", "round(sum(latency) / count(*), 20)"],
    ["avg(size)", "sum(size)", "mean(size)"],
    ["avg(small)"],
    ["avg(price)", "sum(price)"],
    ["avg(big)"],
    ["min(latency)"],
    ["max(note)"],
    ["max(ts)"],
    ["min(price)"],
    ["max(odd)"],
    ["stddev(latency)", "var_pop(latency)", "variance(latency)", "stddev_pop(latency)"],
    ["var_samp(size)", "stddev_samp(size)"],
    ["corr(latency, id)"],
    ["covar_pop(latency, size)", "covar_samp(latency, size)"],
    ["regr_slope(latency, id)"],
    ["arg_max(note, id)", "max_by(note, id)"],
    ["arg_min(latency, id)"],
    ["bool_and(ok)"],
    ["bool_or(latency > 90)"],
    ["bit_xor(size)"],
    ["count_if(latency > 50)"],
    ["count(*) FILTER (WHERE latency > 50)"],
    ["sum(size) FILTER (WHERE note IS NULL)"],
    ["count(DISTINCT small)", "sum(DISTINCT small)", "max(small)"],
    ["count(DISTINCT note)"],
]
OVER_KEYS = {
    "service": ["min(service)", "count(DISTINCT service)", "count(service)"],
    "status": [
        "sum(status)",
        "avg(status)",
        "sum(CASE WHEN status >= 400 THEN 1 ELSE 0 END)",
        "count_if(status = 200)",
    ],
    "ok": ["bool_or(ok)", "sum(ok)"],
}
VIEW_FILTERS = ["size < 70", "latency > 10 AND note IS NOT NULL", "ok"]


def rows(seed, first_id, count, time_type):
    """Every column has NULLs. Many times lie on a bucket's boundary, or a microsecond beside it."""

    def draw(salt, below):
        return f"CAST(hash(id * 1000 + {seed} + {salt * 1_000_003_000}) % {below} AS BIGINT)"

    def sometimes(salt, value):
        return f"CASE WHEN {draw(salt + 50, 12)} > 0 THEN {value} END"

    hours = draw(0, SPAN // timedelta(hours=1))
    micros = f"[0, 0, -1, 1, {draw(1, 3_600_000_000)}, {draw(1, 3_600_000_000)}][1 + {draw(2, 6)}]"
    time = f"TIMESTAMP '{START}' + to_hours(CASE WHEN id % 4 = 0 THEN {hours} // 24 * 24 ELSE {hours} END)"
    time = f"{time} + to_microseconds({micros})"
    if time_type == "TIMESTAMP_NS":
        time = f"make_timestamp_ns(epoch_ns({time}) + {draw(3, 2)} * 400)"
    columns = {
        "ts": f"CAST({time} AS {time_type})",
        "service": f"['s0', 's1', 's2', 'it''s', ''][1 + {draw(4, 5)}]",
        "status": f"CAST(200 + 100 * {draw(5, 4)} AS INTEGER)",
        "ok": f"{draw(6, 3)} > 0",
        "weight": f"[0.5::DOUBLE, 1, 0][1 + {draw(7, 3)}]",
        "latency": f"{draw(8, 1_000_000)} / 10000",
        "size": f"CAST({draw(9, 100)} AS INTEGER)",
        "small": f"CAST({draw(10, 7)} - 3 AS SMALLINT)",
        "big": f"9007199254740993 * ({draw(11, 1000)} - 300)",
        "price": f"CAST({draw(12, 100_000)} / 100 AS DECIMAL(9, 2))",
        "note": f"'note ' || {draw(13, 9)}",
        "odd": f"['nan'::DOUBLE, 'inf', '-inf', 1, 2, 3, 4, 5][1 + {draw(14, 8)}]",
    }
    selected = ", ".join(f"{sometimes(salt, value)} AS {name}" for salt, (name, value) in enumerate(columns.items()))
    return f"SELECT id, {selected} FROM range({first_id}, {first_id + count}) AS ids(id)"


@dataclass
class View:
    bucket: str | None
    keys: list[str]
    measures: list[list[str]]
    condition: str | None

    @property
    def query(self):
        keys = [*([self.bucket] if self.bucket else []), *self.keys]
        selected = ", ".join([*keys, "count(*)", *(family[0] for family in self.measures)])
        return f"SELECT {selected} FROM t{f' WHERE {self.condition}' if self.condition else ''} GROUP BY ALL"


class Cases:
    def __init__(self, seed):
        self.chance = random.Random(seed)
        self.time_type = TIME_TYPES[seed % len(TIME_TYPES)]

    def often(self, probability):
        return self.chance.random() < probability

    def view(self):
        pick = self.chance
        buckets = DAY_BUCKETS[1:] if self.time_type == "DATE" else [*BUCKETS, *BUCKETS, *DAY_BUCKETS]
        return View(
            pick.choice(buckets) if self.often(0.85) else None,
            pick.sample(list(KEYS), pick.randint(0, 3)),
            pick.sample(MEASURES, pick.randint(3, 9)),
            pick.choice(VIEW_FILTERS) if self.often(0.25) else None,
        )

    def moment(self):
        pick = self.chance
        hours = pick.choice([24 * pick.randrange(70), pick.randrange(70 * 24), 24 * 31, 26 * 24 + pick.randrange(4)])
        at = START + timedelta(hours=hours, microseconds=pick.choice([0, 0, 0, 1, -1, pick.randrange(3_600_000_000)]))
        spellings = [f"'{at}'", f"TIMESTAMP '{at}'", f"DATE '{at.date()}'"]
        if self.time_type != "TIMESTAMP_NS":
            spellings += [f"TIMESTAMPTZ '{at}+00'", f"TIMESTAMP '{at}' - INTERVAL 1 DAY"]
        return at, pick.choice(spellings)

    def time_range(self):
        (_, early), (_, late) = sorted([self.moment(), self.moment()])
        lower = self.chance.choice([f"ts >= {early}", f"ts > {early}", f"{early} <= ts"])
        upper = self.chance.choice([f"ts < {late}", f"ts <= {late}"])
        others = [f"ts BETWEEN {early} AND {late}", f"CAST(ts AS DATE) >= DATE '2024-11-0{self.chance.randint(1, 9)}'"]
        return self.chance.choice([lower, upper, f"{lower} AND {upper}", f"{lower} AND {upper}", *others])

    def query(self, view):
        """The text, and whether its rows are in a defined order."""
        pick = self.chance
        keys = view.keys if self.often(0.93) else list(KEYS)
        groups = [pick.choice([key, key, *KEYS[key][0]]) for key in pick.sample(keys, pick.randint(0, len(keys)))]
        if view.bucket and self.often(0.5):
            groups.append(view.bucket if self.often(0.3) else pick.choice(OVER_TIME))
        conditions = [f"({pick.choice(KEYS[key][1])})" for key in keys if self.often(0.25)]
        if view.condition and self.often(0.9):
            conditions.append(view.condition)
        if self.often(0.5 if view.bucket else 0.05):
            conditions.append(self.time_range())
        pick.shuffle(conditions)
        known = [*view.measures, ["count(*)", "count(1)"], *(OVER_KEYS[key] for key in keys if key in OVER_KEYS)]
        measures = [
            pick.choice(pick.choice(known if self.often(0.97) else MEASURES)) for _ in range(pick.randint(1, 3))
        ]
        if keys and self.often(0.25) and measures[0].count("(") == 1:
            measures[0] += f" FILTER (WHERE {pick.choice(KEYS[pick.choice(keys)][1])})"
        return self.shaped(groups, measures, f" WHERE {' AND '.join(conditions)}" if conditions else "")

    def shaped(self, groups, measures, where):
        names = [f"g{place}" for place in range(len(groups))]
        keys = [f"{group} AS {name}" for group, name in zip(groups, names, strict=True)]
        listed, selected = ", ".join(names), ", ".join([*keys, *measures])
        plain = f"SELECT {selected}, count(*) AS n FROM t{where} GROUP BY ALL"
        shapes = [
            (plain, False),
            (f"SELECT {selected} FROM t{where} GROUP BY ALL HAVING count(*) > 2", False),
            (f"WITH kept AS (FROM t{where}) SELECT {selected} FROM kept GROUP BY ALL", False),
            (f"SELECT {selected} FROM (SELECT *, id + 1 AS next FROM t{where}) GROUP BY ALL", False),
            (f"SELECT n, rank() OVER (ORDER BY n), sum(n) OVER () FROM ({plain})", False),
            (f"SELECT max(n), (SELECT count(*) FROM t{where}) AS total FROM ({plain})", False),
            (f"WITH a AS ({plain}) SELECT count(*) FROM a, a AS b WHERE a.n = b.n + 1 AND a.n > 2", False),
        ]
        if groups:
            grouping = self.chance.choice(
                [f"ROLLUP ({listed})", f"CUBE ({listed})", f"GROUPING SETS (({listed}), (g0), ())"]
            )
            totals = f"SELECT {groups[0]} AS g0, count(*) AS total FROM t{where} GROUP BY 1"
            shapes += [
                (plain, False),
                (f"{plain} ORDER BY n DESC, {listed} LIMIT 5", True),
                (f"SELECT {selected}, GROUPING({listed}) AS level FROM t{where} GROUP BY {grouping}", False),
                (f"SELECT DISTINCT {', '.join(keys)} FROM t{where}", False),
                (f"SELECT {listed}, n, total FROM ({plain}) LEFT JOIN ({totals}) USING (g0)", False),
            ]
        return self.chance.choice(shapes)

"""Random PromQL over the shared data set."""

METRICS = ["requests_total", "cpu_seconds_total", "temperature", "queue_length", "up", "odd", "sparse", "page_faults"]
MATCHERS = ["", "", '{job="api"}', '{job!="db"}', '{instance=~".*-[12]:80"}']
WINDOWS = ["rate", "increase", "delta", "irate", "idelta", "resets", "changes", "deriv"]
WINDOWS += [f"{name}_over_time" for name in ["sum", "avg", "min", "max", "count", "last", "stddev"]]
AGGREGATORS = ["sum", "avg", "min", "max", "count", "stddev", "quantile", "topk"]
RANKS = ["0", "0.3", "0.95", "1", "1.5", "time() % 3600 / 3600"]
GROUPINGS = ["", "by (job)", "by (instance)", "without (code)", "without (instance)"]
OPERATORS = ["+", "-", "*", "/", ">", "<=", "== bool", "> bool"]
MATCHING = ["", "", "on (instance)", "ignoring (code)", "on (job) group_left", "on () group_right"]


def random_expression(chance, depth=3):
    pick = chance.choice
    inner = lambda: random_expression(chance, depth - 1)  # noqa: E731
    offset = lambda: pick(["", "", "", "", "", " offset 90s", " offset -1m", " @ 1700017200", " @ end()"])  # noqa: E731
    selector = pick(METRICS) + pick(MATCHERS)
    match chance.randrange(2 if depth == 0 else 13):
        case 0:
            return selector + offset()
        case 1:
            return f"{pick(WINDOWS)}({selector}[{pick(['45s', '5m', '47m', '2h'])}]{offset()})"
        case 2 | 3:
            aggregator = pick(AGGREGATORS)
            parameter = {"quantile": f"{pick(RANKS)}, ", "topk": pick(["1, ", "2, ", "time() % 4, "])}.get(
                aggregator, ""
            )
            return f"{aggregator} {pick(GROUPINGS)} ({parameter}{inner()})"
        case 4:
            return f"({inner()}) {pick(OPERATORS)} {pick(MATCHING)} -(-({inner()}))"
        case 5:
            return f"({inner()}) {pick(OPERATORS)} {pick(['0', '1', '2.5', '20'])}"
        case 6:
            return f"({inner()}) {pick(['and', 'or', 'unless'])} {pick(MATCHING[:4])} ({inner()})"
        case 7:
            return f"{pick(WINDOWS)}(({inner()})[{pick(['5m:30s', '30m:2m', '20m:'])}]{offset()})"
        case 8:
            buckets = f"sum {pick(['by (le)', 'by (job, le)', 'without ()'])} (rate(latency_bucket[5m]{offset()}))"
            return f"histogram_quantile({pick(RANKS)}, {pick([buckets, buckets, 'broken_bucket', inner()])})"
        case 9:
            return pick(
                [
                    f"quantile_over_time({pick(RANKS)}, {selector}[{pick(['2m', '1h'])}])",
                    f"predict_linear({selector}[10m], 600)",
                    f"absent_over_time({selector}[3m])",
                    f"clamp({inner()}, 1, scalar(count(up)))",
                    f"round({inner()}, 0.5)",
                ]
            )
        case 10:
            target = pick(["job", "instance", "other", "__name__"])
            return pick(
                [
                    f'label_replace({inner()}, "{target}", "x$1", "instance", "(.*)-[0-2].*")',
                    f'label_join({inner()}, "{target}", "_", "job", "code")',
                    f'count_values {pick(GROUPINGS)} ("value", {inner()})',
                ]
            )
        case 11:
            ranked = f"{pick(['topk', 'bottomk'])} by (job) (1, {inner()})"
            return f"({inner()}) {pick(['* on (job) group_left ()', 'and on (job)', '> on (job) group_left'])} {ranked}"
        case _:
            return f"{pick(['abs', 'ceil', 'sqrt', 'ln', 'sgn', 'timestamp', 'absent', '-'])}({inner()})"

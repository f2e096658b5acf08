"""Six hours of awkward series: resets, gaps, jitter, churn, stale markers, NaN and infinities."""

import math
import random

from harness.remote_write import STALE

MINUTE, HOUR = 60, 3600
START = 1_700_006_400  # A midnight.
END = START + 6 * HOUR


def series(name, samples, **labels):
    return {"__name__": name, **labels}, list(samples)


def every(seconds, first, last, value=lambda time: time % 997):
    return [(time, value(time)) for time in range(first, last + 1, seconds)]


def scrape_times(chance, first=START, last=END):
    offset = chance.choice([0, chance.randrange(15_000) / 1000])
    outage = chance.randrange(START, END)
    times = (time + offset + (chance.random() < 0.1) * chance.randrange(90) / 1000 for time in range(first, last, 15))
    return [time for time in times if not outage < time < outage + chance.choice([400, 900]) and chance.random() > 0.01]


def counter(chance, times, scale):
    total = chance.choice([0, 1e6])
    for time in times:
        total = 0 if chance.random() < 0.004 else total + chance.randrange(40) * scale
        yield time, total


def build_dataset():
    chance = random.Random(7)
    found = []
    for job in ("api", "db", "web"):
        for number in range(4):
            target = {"job": job, "instance": f"{job}-{number}:80"}
            # The last two instances of each job replace one another.
            turn = START + chance.randrange(HOUR, 5 * HOUR)
            times = scrape_times(chance, *[(START, END), (START, END), (START, turn), (turn, END)][number])
            ending = [(times[-1] + 15, STALE)] if number == 2 and job != "db" else []

            def add(name, samples, target=target, ending=ending, **labels):
                found.append(series(name, [*samples, *ending], **target, **labels))

            for code in ("200", "500"):
                add("requests_total", counter(chance, times, 1), code=code)
            add("cpu_seconds_total", counter(chance, times, 0.01))
            add("page_faults", counter(chance, times, 1))
            add("temperature", ((time, chance.gauss(20, 15)) for time in times))
            add("queue_length", ((time, chance.randrange(6)) for time in times))
            add("up", ((time, 1) for time in times))
            add("build_info", ((time, 1) for time in times), version=f"v{number % 2}", note='a "b"\\\né')
            totals = [0] * 5
            buckets = []
            for time in times:
                arrivals = [chance.randrange(9) for _ in totals]
                totals = [total + sum(arrivals[: place + 1]) for place, total in enumerate(totals)]
                buckets.append((time, totals))
            for place, bound in enumerate(("0.1", "0.5", "1", "5", "+Inf")):
                add("latency_bucket", ((time, counts[place]) for time, counts in buckets), le=bound)

    specials = [math.nan, math.inf, -math.inf, 0.0, -0.0, 1e-7, 1e-5, 1e17, 1e21, 1e100, STALE]
    for number in range(4):
        value = lambda _: chance.choice(specials) if chance.random() < 0.03 else chance.random()  # noqa: E731
        found.append(series("odd", every(30, START, END, value), number=str(number)))
    found.append(series("sparse", every(11 * MINUTE, START, END)))
    for bound, step in (("1", 3), ("2", 2), ("+Inf", 5)):
        found.append(
            series("broken_bucket", every(15, START, END, lambda time, by=step: (time - START) * by), le=bound)
        )
    return found


def write_dataset(prometheus):
    prometheus.write(*build_dataset())

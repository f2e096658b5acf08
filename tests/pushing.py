"""What the tests of remote write share."""

import re

from dataset import MINUTE

NO_RAW_DATA = {"raw_data_retained": False}


def declared(*queries, every="1m", **more):
    return {"queries": [{"promql": one, "every": every} if isinstance(one, str) else one for one in queries], **more}


def taken(reply):
    assert reply.status == 204, reply.body


def push_in_order(precis, data, after, until, version=1):
    """Pushes the samples after one time and up to another, five minutes at a time."""
    batches = {}
    for index, (_, samples) in enumerate(data):
        for sample in samples:
            if after < sample[0] <= until:
                batches.setdefault(sample[0] // (5 * MINUTE), {}).setdefault(index, []).append(sample)
    for _, batch in sorted(batches.items()):
        taken(precis.push(*((data[index][0], samples) for index, samples in batch.items()), version=version))


def fates(precis):
    page = precis.get("/precis/metrics").body.decode()
    return {fate: int(count) for fate, count in re.findall(r'pushed_samples_total{fate="(\w+)"} (\d+)', page)}

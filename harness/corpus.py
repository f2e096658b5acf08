"""Published queries, and series that match their selectors."""

import itertools
import json
import random
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

from harness.servers import ROOT

STRING = r""""(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|`[^`]*`"""
LABEL_LIST = r"\b(?i:(by|without|on|ignoring|group_left|group_right))\s*\(([^)]*)\)"
TOKEN = re.compile(
    rf"{STRING}|#.*|\[[^\]]*\]|{LABEL_LIST}|\w+\s*(?=\(|(?i:by|without)\b)|\d[\w.]*"
    rf"|(?=[a-zA-Z_{{])([\w:]*)\s*(\{{(?:{STRING}|[^}}])*\}})?"
)
MATCHER = re.compile(rf"(\w+)\s*(=~|!~|!=|=)\s*({STRING})")
KEYWORDS = {"and", "or", "unless", "bool", "offset", "group_left", "group_right", "inf", "nan"}
BOUNDS = ("0.1", "1", "10", "+Inf")


# Each is an operator and its text.
Matchers = Sequence[tuple[str, str]]
LabelPairs = tuple[tuple[str, str], ...]


def published() -> list[dict[str, str]]:
    """Each has its `query`, and its `kind`: panel, alert or record."""
    files = sorted((ROOT.parent / "shared/corpus").glob("*.jsonl"))
    return [json.loads(line) for file in files for line in file.read_text().splitlines()]


def example_of(tree: Any) -> str:
    """A text that a parsed regular expression matches."""
    text = ""
    for kind, value in tree:
        match kind.name:
            case "LITERAL":
                text += chr(value)
            case "ANY" | "NOT_LITERAL" | "CATEGORY":
                text += "1"
            case "RANGE":
                text += chr(value[0])
            case "IN":
                text += "q" if value[0][0].name == "NEGATE" else example_of(value[:1])
            case "BRANCH":
                text += next(filter(None, map(example_of, value[1])), "")
            case "SUBPATTERN":
                text += example_of(value[3])
            case "MAX_REPEAT" | "MIN_REPEAT":
                text += example_of(value[2]) * max(value[0], 1)
    return text


def satisfies(value: str, matchers: Matchers) -> bool:
    def holds(operator: str, text: str) -> bool:
        found = re.fullmatch(text, value) if "~" in operator else value == text
        return bool(found) == operator.startswith("=")

    return all(holds(*matcher) for matcher in matchers)


def value_for(matchers: Matchers, preferred: str) -> str:
    parse = re._parser.parse  # type: ignore[attr-defined]
    examples = (example_of(parse(text)) if "~" in operator else text for operator, text in matchers)
    return next((value for value in (preferred, *examples, "other", "") if satisfies(value, matchers)), preferred)


@dataclass
class Case:
    """One query, and the label sets of series for each of its selectors, made so that its joins find partners."""

    promql: str
    series: list[LabelPairs]
    joins: bool

    @classmethod
    def of(cls, promql: str) -> Self:
        selectors, listed, matched_on = [], set(), []
        for keyword, names, metric, braces in (token.groups() for token in TOKEN.finditer(promql)):
            if keyword:
                listed |= set(re.findall(r"\w+", names))
                matched_on += [re.findall(r"\w+", names)] * (keyword.lower() == "on")
            elif braces or (metric and metric.lower() not in KEYWORDS):
                matchers = {"__name__": [("=", metric)]} if metric else {}
                for label, operator, text in MATCHER.findall(braces or ""):
                    value = text[1:-1] if text[0] == "`" else text[1:-1].encode().decode("unicode_escape")
                    matchers.setdefault(label, []).append((operator, value))
                selectors.append(matchers)

        def target(number: int) -> dict[str, str]:
            shared = {label: f"{label}-{number}" for label in {"instance", *listed} - {"le"}}
            for matchers in selectors:
                shared |= {
                    label: value_for(matchers[label], shared.get(label, f"{label}-{number}")) for label in matchers
                }
            return {label: value for label, value in shared.items() if label not in ("le", "__name__")}

        targets = [target(number) for number in range(3)]
        if any(all(targets[0].get(label) == targets[1].get(label) for label in on) for on in matched_on):
            del targets[1:]
        series = []
        for shared, matchers in itertools.product(targets, selectors):
            labels = {"__name__": "metric"} | shared
            labels |= {label: value_for(matchers[label], labels.get(label, "")) for label in matchers}
            is_histogram = labels["__name__"].endswith("_bucket") and "le" not in matchers
            for extra in [{"le": bound} for bound in BOUNDS] if is_histogram else [{}]:
                series.append(tuple(sorted(pair for pair in (labels | extra).items() if pair[1])))
        return cls(promql, series, joins=len(selectors) > 1)


def rounds_of(cases: Sequence[Case]) -> list[list[Case]]:
    """Groups that can share a stretch of time: no query's series stand in the way of another's join."""
    rounds: list[tuple[list[Case], set[str | None]]] = [([case for case in cases if not case.joins], set())]
    for case in cases:
        if case.joins:
            names = {dict(labels).get("__name__") for labels in case.series}
            found = next((one for one in rounds[1:] if not one[1] & names), None)
            if found is None:
                rounds.append(found := ([], set()))
            found[0].append(case)
            found[1].update(names)
    return [group for group, _ in rounds]


def values_for(pairs: LabelPairs, count: int) -> Sequence[float]:
    labels = dict(pairs)
    name, bound = labels.get("__name__", ""), labels.pop("le", None)
    chance = random.Random(str(labels))
    if name.endswith(("_total", "_count", "_sum", "_bucket")):
        width = BOUNDS.index(bound) + 1 if bound in BOUNDS else 2
        gains = (sum([chance.randrange(30) for _ in BOUNDS][:width]) for _ in range(count))
        return list(itertools.accumulate(gains))
    if name.endswith(("_info", "_labels", "_owner")):
        return [1] * count
    size = chance.choice([None, 1, 100, 1e10])
    return [chance.random() * size if size else chance.randrange(3) for _ in range(count)]

"""Servers that evaluate rules, a real Alertmanager, and what they have recorded."""

import json
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from harness.client import Client, Query
from harness.servers import ROOT, Precis, Prometheus, Server

ALERTMANAGER = ROOT / ".tools/peers/alertmanager"
# The name decides when a group is evaluated, so precis and Prometheus both get this one.
RULE_FILE = "rules.yml"

LabelSet = frozenset[tuple[str, str]]


class Alertmanager(Server):
    def __init__(self) -> None:
        super().__init__()
        config = {"route": {"receiver": "nobody"}, "receivers": [{"name": "nobody"}]}
        (self.folder / "config.yml").write_text(json.dumps(config))
        # Where scripts/peers.sh has made it look for its templates.
        (self.folder / "usr").mkdir()
        (self.folder / "usr/share").symlink_to(ALERTMANAGER.parent)

    def command(self) -> Sequence[str | Path]:
        return [
            ALERTMANAGER,
            "--config.file=config.yml",
            "--storage.path=data",
            f"--web.listen-address={self.address}",
            "--cluster.listen-address=",
        ]

    def alerts(self) -> Any:
        """Those that have not been resolved."""
        return self.get("/api/v2/alerts").json()


class Ruler(Precis):
    def __init__(self, upstream: str, rules: str, *flags: str) -> None:
        super().__init__(upstream, "--rules", RULE_FILE, *flags)
        (self.folder / RULE_FILE).write_text(rules)

    def rules(self) -> list[Any]:
        return rules_of(self, "/precis/rules")


def evaluating(prometheus: Prometheus, rules: str, interval: str, **settings: Any) -> Prometheus:
    """Configures it to evaluate the rules itself, from its next start. `settings` are global ones."""
    (prometheus.folder / RULE_FILE).write_text(rules)
    prometheus.configure({"global": {"evaluation_interval": interval, **settings}, "rule_files": [RULE_FILE]})
    return prometheus


def rules_of(server: Client, page: str = "/api/v1/rules") -> list[Any]:
    return [rule for group in server.get(page).json()["data"]["groups"] for rule in group["rules"]]


def label_set(labels: Mapping[str, str]) -> LabelSet:
    return frozenset(labels.items())


def recorded(prometheus: Client, selector: str) -> dict[LabelSet, dict[float, float]]:
    """The last hour of each series, as values by time."""
    result = prometheus.ask(Query(f"{selector}[1h]", time.time())).json()["data"]["result"]
    return {label_set(one["metric"]): {at: float(value) for at, value in one["values"]} for one in result}

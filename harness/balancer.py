"""HAProxy in front of two replicas, with the configuration that the manual prints."""

import re
from collections.abc import Sequence
from pathlib import Path

from harness.servers import ROOT, Precis, Server

HAPROXY = ROOT / ".tools/peers/haproxy"


class Balancer(Server):
    ready_path = "/precis/ready"

    def __init__(self, one: Precis, two: Precis) -> None:
        super().__init__()
        self.replicas = {"one": one, "two": two}
        addresses = {"0.0.0.0:9095": self.address, "10.0.0.1:9095": one.address, "10.0.0.2:9095": two.address}
        (printed,) = re.findall(r"```haproxy\n(.*?)```", (ROOT / "docs/replicas.md").read_text(), re.DOTALL)
        # An address that is not in the table fails here, so nothing but these servers is ever bound or reached.
        configuration = re.sub(r"(?<=\s)[\w.-]*:\d+\b", lambda found: addresses[found[0]], printed)
        (self.folder / "haproxy.cfg").write_text(configuration)

    def command(self) -> Sequence[str | Path]:
        return ["env", f"LD_LIBRARY_PATH={HAPROXY}-libraries", HAPROXY, "-db", "-f", "haproxy.cfg"]

    def has_seen(self, replica: str, state: str) -> bool:
        """Whether the health checks have ever changed a replica's state to `UP` or `DOWN`."""
        return f"Server metrics/{replica} is {state}" in self.log

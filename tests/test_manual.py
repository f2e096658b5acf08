"""The commands in the README and in getting started, run as they are written."""

import json
import os
import re
import subprocess
import time

import pytest
from dataset import every, series

from harness.servers import PRECIS, ROOT, Precis, free_port

DASHBOARD = {
    "refresh": "30s",
    "time": {"from": "now-1h", "to": "now"},
    "templating": {"list": [{"name": "job", "type": "query", "query": "label_values(up, job)"}]},
    "panels": [{"title": "Up", "targets": [{"expr": 'sum(avg_over_time(up{job="$job"}[$__rate_interval]))'}]}],
}


class ServedByLine(Precis):
    def __init__(self, line, folder, environment):
        super().__init__("")
        self.line, self.where, self.environment = line, folder, environment

    def command(self):
        script = f"exec {self.line} --listen {self.address}"
        return ["env", "-C", self.where, f"PATH={self.environment['PATH']}", "bash", "-c", script]


@pytest.fixture
def follow(start, newest, tmp_path):
    """Runs a page's blocks in order, with free ports for the usual ones. Gives what they printed."""
    now = int(time.time())
    newest.write(series("up", every(15, now - 3000, now, lambda _: 1), job="api"))
    (tmp_path / "dashboard.json").write_text(json.dumps(DASHBOARD))
    (tmp_path / "requests.csv").write_text("ts,service,latency\n2025-01-01 00:00:00,api,1\n2025-01-01 01:00:00,api,4\n")
    (tmp_path / "build/release").mkdir(parents=True)
    (tmp_path / "build/release/precis").symlink_to(PRECIS)
    environment = os.environ | {"PATH": f"{tmp_path}/build/release:{os.environ['PATH']}", "no_proxy": "127.0.0.1"}

    def follow(page):
        printed, address = "", f"127.0.0.1:{free_port()}"
        for block in re.findall(r"```sh\n(.*?)```", (ROOT / page).read_text(), re.DOTALL):
            block = block.replace("localhost:9090", newest.address).replace("127.0.0.1:9095", address)
            # `make test-clone` runs these.
            for target in re.findall(r"^make (\S+)", block, re.MULTILINE):
                assert f"\n{target}:" in (ROOT / "Makefile").read_text()
            block = re.sub(r"^make .*\n", "", block, flags=re.MULTILINE)
            if "precis serve" in block:
                address = start(ServedByLine(block.strip(), tmp_path, environment)).address
                continue
            command = ["bash", "-euo", "pipefail", "-c", block]
            result = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, check=False)
            assert result.returncode == 0, block + result.stdout + result.stderr
            printed += result.stdout
        return printed

    return follow


def test_the_readme(follow):
    assert re.search(r"api\W+2\.5", follow("README.md"))


def test_getting_started(follow, tmp_path):
    printed = follow("docs/getting-started.md")
    assert 'job=\\"api\\"' in (tmp_path / "workload.json").read_text()
    assert "X-Precis-Execution: " in printed and '"job":"api"' in printed
    assert printed.endswith("(5 rows, summary)\n")
    assert "uPlot" in (tmp_path / "plan.html").read_text()


def test_the_manual_names_each_command_and_flag():
    def help_of(*command):
        return subprocess.run([PRECIS, *command, "--help"], capture_output=True, text=True, check=True).stdout

    manual = "".join(page.read_text() for page in (ROOT / "docs").glob("*.md"))
    commands = re.findall(r"^  ([a-z]+) ", help_of().partition("SUBCOMMANDS")[2], re.MULTILINE)
    assert "serve" in commands
    for command in commands:
        assert f"`precis {command} " in (ROOT / "docs/commands.md").read_text()
        assert [flag for flag in re.findall(r"--[a-z-]+", help_of(command)) if flag not in manual] == []

"""The package, the installed libraries, and the files that come with them."""

import json
import os
import pty
import re
import shutil
import subprocess

import pytest
from dataset import END, HOUR

from harness.client import STRICT, Query
from harness.compare import difference
from harness.servers import PRECIS, ROOT, Precis

TOOLS = ROOT / ".env/bin"
release_only = pytest.mark.skipif(PRECIS != ROOT / "build/release/precis", reason="only the release build is installed")


def output(*command, **options):
    result = subprocess.run(command, capture_output=True, text=True, check=False, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


class Unpacked(Precis):
    def __init__(self, program, upstream):
        super().__init__(upstream)
        self.program = program

    def command(self):
        return ["env", "-i", self.program, *super().command()[1:]]


def at_the_prompt(program, data):
    ours, theirs = pty.openpty()
    with subprocess.Popen(
        [program, "sql", "--data-dir", data], stdin=theirs, stdout=theirs, stderr=theirs, env={"TERM": "xterm"}
    ) as process:
        os.close(theirs)
        shown = b""
        while b"precis> " not in shown:
            shown += os.read(ours, 4096)
        process.kill()
    os.close(ours)
    return shown


@release_only
def test_the_package_runs_wherever_it_is_unpacked(tmp_path, start, newest_loaded):
    archive = output(ROOT / "scripts/package.sh", tmp_path).strip()
    assert re.search(r"/precis-\d+\.\d+\.\d+-linux-\w+\.tar\.gz$", archive)
    (home := tmp_path / "another place").mkdir()
    output("tar", "-xf", archive, "-C", home, "--strip-components", "1")
    program = home / "bin/precis"

    precis = start(Unpacked(program, newest_loaded.url))
    panel = Query("sum by (job) (rate(requests_total[5m]))", END, 3 * HOUR, 60)
    replies = [precis.ask(panel, STRICT) for _ in range(2)]
    assert (replies[1].execution, difference(replies[1], newest_loaded.ask(panel))) == ("summary", None)
    assert b"uPlot" in precis.get("/precis/").body
    with open(f"/proc/{precis.process.pid}/maps") as maps:
        mapped = {line.split(maxsplit=5)[5].strip() for line in maps if ".so" in line}
    outside = [path for path in mapped if not path.startswith(str(home.resolve()))]
    assert all(re.search(r"/(ld-|lib(c|m|dl|rt|pthread|resolv|util|nss_\w+)[-.])", path) for path in outside), outside

    total = "SELECT sum(range) FROM t"
    sql = f"CREATE TABLE t AS FROM range(5); CREATE MATERIALIZED VIEW v AS {total}; {total}"
    answer = output(program, "sql", "--data-dir", tmp_path / "data", "--mode", "strict", "--format", "csv", sql, env={})
    assert answer.split()[-1] == "10"
    assert b"dumb terminal" not in at_the_prompt(program, tmp_path / "data")

    licences = {path.parent.name for path in home.glob("share/doc/precis/licenses/*/*")}
    assert licences >= {"libduckdb", "openssl", "highs", "libstdcxx", "cli11", "uplot", "dagre"}
    assert (home / "share/zsh/site-functions/_precis").read_text().startswith("#compdef precis")
    if shutil.which("systemd-analyze"):
        unit = (home / "share/precis/precis.service").read_text().replace("/opt/precis/bin/precis", f'"{program}"')
        (tmp_path / "precis.service").write_text(unit)
        checked = subprocess.run(
            ["systemd-analyze", "verify", tmp_path / "precis.service"], capture_output=True, check=False
        )
        assert b"precis.service" not in checked.stderr


@release_only
def test_an_outside_project_links_the_installed_libraries(tmp_path):
    output(TOOLS / "cmake", "--install", PRECIS.parent, "--component", "libraries", "--prefix", tmp_path / "staged")
    (tmp_path / "staged").rename(tmp_path / "prefix")
    assert not [path for path in (tmp_path / "prefix").rglob("*.cmake") if str(ROOT) in path.read_text()]
    settings = {
        "CMAKE_PREFIX_PATH": f"{tmp_path}/prefix;{TOOLS.parent}",
        "CMAKE_CXX_COMPILER": TOOLS / "g++",
        "CMAKE_MAKE_PROGRAM": TOOLS / "ninja",
    }
    flags = [f"-D{name}={value}" for name, value in settings.items()]
    output(TOOLS / "cmake", "-S", ROOT / "tests/outside", "-B", tmp_path / "build", "-G", "Ninja", *flags)
    output(TOOLS / "cmake", "--build", tmp_path / "build")
    assert output(tmp_path / "build/outside") == "median 2\nsummaries 1\n"


COMPLETIONS = {"imp": "import", "plan --form": "--format", "plan --format h": "html", "completion z": "zsh"}


def test_bash_completes_commands_flags_and_choices():
    script = output(PRECIS, "completion", "bash")
    for typed in COMPLETIONS:
        words = ["precis", *typed.split()]
        script += f"COMP_WORDS=({' '.join(words)}) COMP_CWORD={len(words) - 1}\n"
        script += f'_precis precis {words[-1]} {words[-2]}; echo "${{COMPREPLY[*]}}"\n'
    assert output("bash", input=script).splitlines() == list(COMPLETIONS.values())


@pytest.mark.skipif(not shutil.which("fish"), reason="fish is not on PATH")
def test_fish_completes_the_same(tmp_path):
    script = output(PRECIS, "completion", "fish") + "".join(f"complete -C 'precis {typed}'\n" for typed in COMPLETIONS)
    offered = output("fish", "--no-config", input=script, cwd=tmp_path).splitlines()
    assert [line.split("\t")[0] for line in offered] == list(COMPLETIONS.values())


def test_the_grafana_dashboard_asks_for_metrics_that_exist(newest_loaded, precis_for):
    workload = json.loads(output(PRECIS, "import", ROOT / "packaging/grafana-dashboard.json"))
    dashboard = json.loads((ROOT / "packaging/grafana-dashboard.json").read_text())
    assert len(workload["queries"]) == sum(len(panel["targets"]) for panel in dashboard["panels"])
    exposed = precis_for(newest_loaded).get("/precis/metrics").body.decode()
    for query in workload["queries"]:
        assert newest_loaded.ask(Query(query["promql"], END)).status == 200
        assert all(f"# TYPE {name} " in exposed for name in re.findall(r"precis_\w+", query["promql"]))

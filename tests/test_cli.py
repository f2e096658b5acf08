"""Flags, workload files, and the demo."""

import subprocess
import sys

import pytest

from harness.servers import PRECIS, ROOT

SERVE = ["serve", "--listen", "127.0.0.1:0", "--upstream", "http://127.0.0.1:1"]


def run(*arguments):
    return subprocess.run([PRECIS, *arguments], capture_output=True, text=True, timeout=20, check=False)


def test_help_and_version_go_to_stdout():
    assert run("--version").stdout.startswith("precis 0.")
    result = run("serve", "--help")
    assert (result.returncode, result.stderr) == (0, "")
    assert "--max-staleness" in result.stdout


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "subcommand"),
        (["serve"], "--upstream"),
        ([*SERVE, "--max-staleness", "1.5s"], "'1.5s' is not a duration"),
        ([*SERVE, "--memory-limit", "lots"], "'lots' is not a size"),
        ([*SERVE, "--upstream-concurrency", "0"], "--upstream-concurrency"),
        (["serve", "--upstream", "localhost:9090"], "not a URL like"),
        (["serve", "--upstream", "http://user:secret@127.0.0.1:1"], "must not hold credentials"),
        (["serve", "--upstream", "https://127.0.0.1:1", "--upstream-ca-file", "absent.pem"], "absent.pem"),
        (["serve", "--upstream", "http://127.0.0.1:1", "--listen", "9095"], "not an address like"),
    ],
)
def test_wrong_usage_exits_with_2(arguments, cause):
    result = run(*arguments)
    assert (result.returncode, result.stdout) == (2, "")
    assert cause in result.stderr
    assert "secret" not in result.stderr


def test_an_address_in_use_exits_with_1(newest_loaded):
    result = run("serve", "--upstream", newest_loaded.url, "--listen", newest_loaded.address)
    assert result.returncode == 1
    assert f"cannot listen on {newest_loaded.address}" in result.stderr


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (None, "No such file"),
        ("", "must be a mapping"),
        ("queries: [", "line 1"),
        ("queries:\n- promql: up\n  evry: 1m", "line 3: unknown key 'evry'"),
        ("queries:\n- promql: up\n  every: 60", "line 3: 'every' must be a duration"),
        ("queries:\n- name: a\n  promql: sum(", "line 2: query 'a': parse error at 1:5"),
        ("queries:\n- promql: up\n  range: 1h", "both 'range' and 'step'"),
        ("queries:\n- promql: up\n  accuracy: {max_error: 5}", "line 3: 'max_error' must be above 0 and below 1"),
        ("queries:\n- promql: up\ndeployment: {raw_data_retained: false}", "the upstream retains the raw samples"),
        ("queries:\n- promql: rate(m[5m])\n  pin: {family: Sum}", "can have Counter panes"),
        ("queries:\n- promql: rate(m[5m])\n  pin: {pane: 1h}", "of up to 5m"),
        ("queries:\n- promql: rate(m[5m])\n  pin: {materialization: soon}", "one of ingestion, query, kept"),
    ],
)
def test_a_bad_workload_names_the_file_and_the_cause(tmp_path, text, cause):
    path = tmp_path / "workload.yml"
    if text is not None:
        path.write_text(text)
    result = run(*SERVE, "--workload", path)
    assert result.returncode == 1
    assert str(path) in result.stderr
    assert cause in result.stderr


def test_the_demo_shows_equal_answers():
    result = subprocess.run(
        [sys.executable, "-m", "harness.demo"], cwd=ROOT, capture_output=True, text=True, check=False
    )
    assert result.returncode == 0, result.stdout + result.stderr
    assert "summary" in result.stdout

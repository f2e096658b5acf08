"""Prometheus's own test scripts, on the engine."""

import re
import subprocess

import pytest

from harness.servers import ROOT

RUNNER = ROOT / "build/release/promql-script"
NATIVE_HISTOGRAMS = "a series holds native histograms|operators that trim native histograms"
EXPERIMENTAL = r"(fill|histogram_quantiles|info|limit_ratio|limitk|sort_by_label\w*|start_timestamp|ts_of_\w+)\(\)"
MAY_BE_SKIPPED = re.compile(
    f"{NATIVE_HISTOGRAMS}|behind a flag|does not evaluate ({EXPERIMENTAL}|anchored or smoothed)"
)

SCRIPT = """
load 1m
    m{a="x"} 0+1x10
    m{a="y"} 5 _ stale 7x3
    h {{count:1}}x2

eval instant at 5m count_over_time(m{a="x"}[5m])
    {a="x"} 5

eval range from 0 to 3m step 1m m{a="y"}
    m{a="y"} 5 5 _ 7

eval instant at 0 quantile(2, m)
    expect warn msg: PromQL warning: quantile value should be between 0 and 1, got 2
    {} +Inf

eval_ordered instant at 0 sort_desc(m)
    m{a="y"} 5
    m{a="x"} 0

eval_fail instant at 0 m + on () m

eval instant at 0 h
    h {{count:1}}
"""


@pytest.fixture
def run(tmp_path):
    if not RUNNER.exists():
        pytest.skip("promql-script is built by `make test`")

    def run(*arguments, script=None):
        if script is not None:
            (tmp_path / "script.test").write_text(script)
            arguments += (tmp_path / "script.test",)
        return subprocess.run([RUNNER, *arguments], capture_output=True, text=True)

    return run


def test_the_published_scripts_pass(run):
    files = sorted((ROOT.parent / "shared/promql-scripts").glob("*.test"))
    if not files:
        pytest.skip("../shared/promql-scripts is absent")
    *lines, summary = run("--list-skipped", *files).stdout.splitlines()
    print(summary)
    assert [line for line in lines if ": skipped: " not in line or not MAY_BE_SKIPPED.search(line)] == []
    passed, failed, skipped = map(int, re.findall(r"\d+", summary))
    evals = sum(len(re.findall(r"^\s*eval", file.read_text(), re.MULTILINE)) for file in files)
    assert (passed + skipped, failed, skipped) == (evals, 0, len(lines))


def test_the_dialect_decides(run):
    newest = run(script=SCRIPT)
    assert (newest.returncode, newest.stdout) == (0, "5 passed, 0 failed, 1 skipped\n")
    older = run("--dialect", "2.42", script=SCRIPT)
    assert (older.returncode, older.stdout.splitlines()[-1]) == (1, "3 passed, 2 failed, 1 skipped")


@pytest.mark.parametrize(
    ("right", "wrong"),
    [
        ('{a="x"} 5\n', '{a="x"} 5.001\n'),
        ('{a="x"} 5\n', 'm{a="x"} 5\n'),
        ("5 5 _ 7", "5 5 5 7"),
        ("got 2", "got 3"),
        ("expect warn msg: PromQL warning: quantile value should be between 0 and 1, got 2", "expect no_warn"),
        ("sort_desc", "sort"),
        ("m + on () m", "m + m"),
        ("eval_fail", "eval"),
    ],
)
def test_a_wrong_expectation_fails(run, right, wrong):
    assert run(script=SCRIPT.replace(right, wrong)).stdout.endswith("4 passed, 1 failed, 1 skipped\n")


def test_bad_input_is_named(run):
    for done, status, cause in [
        (run(), 2, "usage"),
        (run("--dialect", "1.8", script=SCRIPT), 2, "not a version"),
        (run("no-such.test"), 1, "no-such.test"),
        (run(script="load 1m\n  m 1+x"), 1, "line 2"),
    ]:
        assert (done.returncode, cause in done.stderr) == (status, True), done.stderr

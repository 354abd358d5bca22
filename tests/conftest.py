import os
import re
import signal
import sys

import pytest

from tests.support import network
from tests.support.stores import postgres_server, postgres_url, store_backend  # noqa: F401

os.environ["LANGGRAPH_STRICT_MSGPACK"] = "true"

SETTING_PREFIXES = (
    "GRAPHTROUPE_",
    "GOOGLE_",
    "GEMINI_",
    "OPENAI_",
    "ANTHROPIC_",
    "LANGSMITH_",
    "LANGCHAIN_",
    "OTEL_",
)
OPT_IN_MARKERS = ("live", "cluster")


@pytest.fixture(autouse=True, scope="session")
def ctrl_c_is_heard():
    """A shell starts a background job with Ctrl-C ignored, and our subprocesses would inherit that."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def isolated(request, tmp_path, monkeypatch):
    """Keep each test away from the developer's keys, `.env` and conversations."""
    if request.node.get_closest_marker("live"):
        return
    for name in list(os.environ):
        if name.startswith(SETTING_PREFIXES):
            monkeypatch.delenv(name)
    monkeypatch.setenv("GRAPHTROUPE_HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)


def _cannot_run(item):
    """The sandbox has no wheel for Python 3.11. On later versions, a missing one fails its tests."""
    needs_sandbox = item.get_closest_marker("sandbox") or "tested_code" in item.name.partition("[")[2]
    return needs_sandbox and sys.version_info < (3, 12)


def pytest_collection_modifyitems(config, items):
    """Leave out the opt-in tests, unless `-m` asks for them by name."""
    unasked = [
        name for name in OPT_IN_MARKERS if not re.search(rf"(?<!not )\b{name}\b", config.option.markexpr)
    ]
    left_out = [item for item in items if any(map(item.get_closest_marker, unasked)) or _cannot_run(item)]
    if left_out:
        config.hook.pytest_deselected(items=left_out)
        items[:] = [item for item in items if item not in left_out]


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    """A hook, not a fixture, so that it covers the set-up of session fixtures too."""
    if item.get_closest_marker("live") or item.get_closest_marker("download"):
        return (yield)
    with network.loopback_only():
        return (yield)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return _skip_fails_in_ci((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _skip_fails_in_ci((yield))


def _skip_fails_in_ci(report):
    if report.skipped and not hasattr(report, "wasxfail") and os.environ.get("CI") == "true":
        report.outcome = "failed"
        report.longrepr = f"No test may skip when CI=true. {report.longrepr[2]}"
    return report

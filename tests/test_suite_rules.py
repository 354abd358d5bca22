"""The rules that conftest.py sets for every test."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

SAMPLE = """
import sys, pytest
def test_skips(): pytest.skip("no browser")
@pytest.mark.live
def test_live(): pass
@pytest.mark.cluster
def test_cluster(): pass
@pytest.mark.download
def test_download(): sys.audit("socket.getaddrinfo", "models.invalid", 443)
"""


@pytest.mark.parametrize(
    ("ci", "markers", "summary"),
    [
        ("", "not slow", "1 passed, 1 skipped, 2 deselected"),
        ("true", "", "1 failed, 1 passed, 2 deselected"),
        ("true", "live", "1 passed, 3 deselected"),
    ],
)
def test_what_runs_and_what_may_skip(tmp_path, ci, markers, summary):
    (tmp_path / "test_sample.py").write_text(SAMPLE)
    env = {**os.environ, "CI": ci, "PYTHONPATH": str(Path(__file__).parents[1])}
    env |= {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "PYTEST_ADDOPTS": ""}
    command = [sys.executable, "-m", "pytest", "-p", "tests.conftest", "-m", markers]
    assert summary in subprocess.run(command, env=env, capture_output=True, text=True).stdout


# These raise the interpreter's audit events by hand, so no socket is opened even if the guard fails.
@pytest.mark.parametrize(
    "event",
    [
        ("socket.connect", None, ("192.0.2.1", 80)),
        ("socket.sendto", None, ("2001:db8::1", 53, 0, 0)),
        ("socket.getaddrinfo", b"models.invalid", 443),
    ],
)
def test_only_loopback_may_be_reached(event):
    sys.audit("socket.connect", None, ("127.0.0.1", 80))
    sys.audit("socket.getaddrinfo", "localhost", 80)
    with pytest.raises(ConnectionRefusedError, match="only loopback"):
        sys.audit(*event)

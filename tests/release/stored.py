"""Unpacks the samples that the release wrote."""

import gzip
import subprocess
from pathlib import Path

from tests.support.stores import postgres_binaries


def sample(name):
    return gzip.decompress((Path(__file__).with_name("samples") / f"{name}.gz").read_bytes())


def restore(name, url):
    command = [postgres_binaries() / "psql", "--no-psqlrc", "--set=ON_ERROR_STOP=1", url]
    done = subprocess.run(command, input=sample(name), capture_output=True)
    assert done.returncode == 0, done.stderr

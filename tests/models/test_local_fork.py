import os
import subprocess
import sys

import pytest

from tests.support.local_model import small_model_spec

FORKING = """
import os, signal, sys
from graphtroupe import Agent, Generation, Session, build
graph = build(Agent("a", "Help.", generation=Generation(max_output_tokens=3)))
def turn():
    assert Session(graph, model=sys.argv[1]).send("Hi").usage["output_tokens"]
turn()
for uses_it in (False, True):
    if not os.fork():
        signal.alarm(60)
        uses_it and turn()
        sys.exit(7)
    assert os.waitstatus_to_exitcode(os.wait()[1]) == 7
turn()
"""


@pytest.mark.slow
@pytest.mark.download
@pytest.mark.skipif(not hasattr(os, "fork"), reason="There is no fork here.")
def test_a_child_loads_its_own_model_and_exits_without_harming_the_parents():
    subprocess.run([sys.executable, "-c", FORKING, small_model_spec()], check=True, timeout=180)

"""Tries ADK's own recorded sessions and sample projects, on ADK and on our graph. See docs/adk.md.

    python -m benchmarks.adk_samples ADK_PYTHON ADK_SAMPLES [--only PATTERN ...]

The arguments are checkouts of google/adk-python and google/adk-samples, at the commits that
`samples.yaml` names. Only the projects in that file are run, since those were read and need no cloud.
They are other people's code, so run this where there is no network, as under `unshare -n`.
It needs the `dev` and `adk` extras, and `litellm` for the samples that name a `LiteLlm`.
"""

import argparse
import gc
import importlib
import logging
import multiprocessing
import os
import shutil
import sys
import tempfile
import warnings
from collections import defaultdict
from fnmatch import fnmatch
from pathlib import Path

import yaml

from benchmarks.adk_samples import projects, sessions
from graphtroupe.testing import call
from tests.adk.agent_cases import add, agent
from tests.adk.differential import Case, compare

SECONDS = 180
FOLDERS = {"adk-python": "contributing/samples", "adk-samples": "python/agents"}


class Sandbox:
    """Runs a function on a new copy of a project, in a child process.

    The child is forked, because importing ADK takes longer than most samples do.
    """

    def __init__(self, project, scratch):
        self._project, self._scratch = project, scratch

    def __call__(self, function, *args):
        """Gives what `function(folder, *args)` gave, and None; or None, and what went wrong."""
        shutil.rmtree(self._scratch, ignore_errors=True)
        folder = shutil.copytree(self._project, self._scratch / "agents" / self._project.name)
        reader, writer = multiprocessing.Pipe(duplex=False)
        child = multiprocessing.get_context("fork").Process(
            target=self._run, args=(writer, function, folder, *args)
        )
        child.start()
        writer.close()
        try:
            return reader.recv() if reader.poll(SECONDS) else (None, f"No result in {SECONDS} seconds.")
        except EOFError:
            return None, "The process died."
        finally:
            child.kill()
            child.join()

    def _run(self, writer, function, folder, *args):
        os.chdir(self._scratch)
        sys.stdout = sys.stderr = open(os.devnull, "w")  # noqa: SIM115
        del sys.modules["random"]  # The sample gets a generator of its own, which no library draws from.
        importlib.import_module("random").seed(42)
        try:
            writer.send((function(folder, *args), None))
        except BaseException as error:  # ADK's replay raises pytest's outcomes.
            writer.send((None, f"{type(error).__name__}: {error}".replace(str(folder), folder.name)))


def prepare(scratch):
    """Empties the environment, and runs one turn, so that what that loads is there for every child."""
    os.chdir(scratch)
    path = os.environ["PATH"]
    os.environ.clear()
    # Under pytest, some samples give the fixed time or number that their recordings have.
    os.environ.update(PATH=path, HOME=scratch, NO_GCE_CHECK="True", PYTEST_CURRENT_TEST="1")
    os.environ["LITELLM_LOCAL_MODEL_COST_MAP"] = "True"  # Or importing it would download one.
    logging.disable()
    warnings.simplefilter("ignore")
    compare(Case(lambda: agent("adder", tools=[add]), {"adder": [call("add", a=1, b=2), "3"]}, ("Add.",)))
    gc.freeze()


def report(title, outcomes):
    """Each outcome is what went wrong on ADK and on our graph, or None."""
    on_adk = [ours for theirs, ours in outcomes.values() if theirs is None]
    passed = sum(ours is None for _, ours in outcomes.values())
    print(f"| {title} | {len(outcomes)} | {len(on_adk)} | {passed} | {on_adk.count(None)} |")


def report_misses(title, outcomes):
    reasons = defaultdict(list)
    for name, outcome in outcomes.items():
        for side, problem in zip(("ADK", "Ours"), outcome, strict=True):
            if problem:
                reasons[f"{side}: {problem}"].append(name)
    for reason, names in sorted(reasons.items()):
        print(f"\n{title}: {', '.join(names)}\n{reason[:3000]}")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    for source in FOLDERS:
        parser.add_argument(source, type=lambda given: Path(given).resolve())
    parser.add_argument("--only", nargs="+", default=["*"], help="such as 'core/*' or '*.json'")
    options = vars(parser.parse_args())
    listed = yaml.safe_load(Path(__file__).with_name("samples.yaml").read_text())
    recorded, tried = {}, {}

    def attempt(outcomes, name, check, *args):
        if any(fnmatch(name, pattern) for pattern in options["only"]):
            outcomes[name] = check(*args)
            print("miss" if outcomes[name][1] else "pass", name, file=sys.stderr, flush=True)

    with tempfile.TemporaryDirectory() as scratch:
        prepare(scratch)
        for source, inner in FOLDERS.items():
            for name, hints in listed[source].items():
                folder = options[source] / inner / name
                if not folder.is_dir():
                    parser.error(f"There is no {folder}. samples.yaml names the commits to check out.")
                sandbox = Sandbox(folder, Path(scratch, "sample"))
                for file in sorted(folder.glob("tests/*.json")):
                    attempt(recorded, f"{name}/{file.name}", sessions.check, sandbox, file)
                attempt(tried, name, projects.check, sandbox, hints or {})

    print("| | Tried | Pass on ADK | Pass here | Pass on both |\n|---|---|---|---|---|")
    report("Recorded sessions", recorded)
    report("Projects", tried)
    report_misses("Sessions", recorded)
    report_misses("Projects", tried)


if __name__ == "__main__":
    main()

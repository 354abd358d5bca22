"""The CPU that pricing and tracing add to a turn of three model calls and a tool call.

python -m benchmarks.overhead

The variants take turns in one process, so that they meet the same noise. The model is scripted.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, nullcontext
from typing import Any
from unittest import mock

from langchain_core.messages import AIMessage
from opentelemetry.sdk.trace import TracerProvider

from graphtroupe import Agent, Sequential, Session, build
from graphtroupe.testing import ScriptedModel

LOAD = """
import time
import graphtroupe.models.gemini.model, graphtroupe.sessions.session
began = time.process_time()
import genai_prices
genai_prices.calc_price(genai_prices.Usage(input_tokens=1), "gemini-2.5-flash")
print(f"Loading the price table, once: {(time.process_time() - began) * 1000:.0f} ms")
"""


def nothing(*_: Any, **__: Any) -> Any:
    return nullcontext()


HOOKS = (
    "sessions.engine.run_span",
    "nodes.node.workflow_spans",
    "nodes.hooks.agent_span",
    "nodes.tool_call.tool_span",
    "models.call.model_span",
    "runtime.frame.annotate",
    "resuming.guard.start_trace",
)
VARIANTS: dict[str, dict[str, Any]] = {
    "As shipped, with no tracer": {},
    "The same again": {},
    "Without pricing": {"models.call.cost_of": lambda *_: None},
    "Without the calls into tracing": dict.fromkeys(HOOKS, nothing),
    "With a tracer, and no exporter": {"tracing.spans.find_tracer": lambda _: TRACER},
}
TRACER = TracerProvider().get_tracer("benchmark")


def look_up(word: str) -> str:
    """Look a word up."""
    return word


def reply(request: Any) -> AIMessage:
    asks = request.tools and request.messages[-1].type != "tool"
    return AIMessage(
        "Done.",
        tool_calls=[{"name": "look_up", "args": {"word": "snow"}, "id": "1"}] if asks else [],
        usage_metadata={"input_tokens": 900, "output_tokens": 100, "total_tokens": 1000},
        response_metadata={"model_name": "gemini-2.5-flash"},
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--turns", type=int, default=150)
    turns = parser.parse_args().turns
    graph = build(Sequential("pair", [Agent("finder", "Find.", tools=[look_up]), Agent("writer", "Write.")]))
    seconds: dict[str, list[float]] = {name: [] for name in VARIANTS}
    for _ in range(turns):
        for name, patches in VARIANTS.items():
            session = Session(graph, model=ScriptedModel({"finder": reply, "writer": reply}))
            with ExitStack() as stack:
                for target, stand_in in patches.items():
                    stack.enter_context(mock.patch(f"graphtroupe.{target}", stand_in))
                began = time.process_time()
                assert session.send("Snow").status == "done"
                seconds[name].append(time.process_time() - began)
    for name, each in seconds.items():
        print(f"{name}: {statistics.median(each) * 1000:.2f} ms")
    subprocess.run([sys.executable, "-c", LOAD], check=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as home:
        os.environ["GRAPHTROUPE_HOME"] = home
        main()

"""Measures the embedded model.

    python benchmarks/embedded.py speed [--llama-server PATH]   beside llama.cpp's own server
    python benchmarks/embedded.py decisions                     routes and tool calls

The messages and their labels are model-written.
"""

import argparse
import os
import secrets
import shutil
import socket
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import psutil
from langchain_core.messages import HumanMessage, SystemMessage

from graphtroupe.errors import ModelError
from graphtroupe.models.base import Model
from graphtroupe.models.local import load
from graphtroupe.models.local.files import LAST_RESORT, model_file
from graphtroupe.models.local.progress import Status
from graphtroupe.models.local.server import Client
from graphtroupe.models.request import ModelRequest
from graphtroupe.runtime.frame import Frame
from graphtroupe.runtime.run import Run

OUTPUT_TOKENS = 32
TEACHER = "You teach science to teenagers. Explain each idea simply, with an example from daily life. " * 4
OTHER = "Translate what the user says into French, and keep its tone."

Speaker = Callable[[str, str, int, Callable[[str], None]], None]

SUPPORT = "You are a shop's first contact for customer support. Hand each request to the right specialist."
TRANSFER = {
    "name": "transfer_to_agent",
    "description": "Hand the conversation to another agent.\n"
    "- order-agent: Answers questions about the status, shipping and delivery of an order.\n"
    "- after-sale-agent: Helps when a product is broken, faulty or does not work as expected.",
    "parameters": {
        "type": "object",
        "properties": {"agent_name": {"type": "string", "enum": ["order-agent", "after-sale-agent"]}},
        "required": ["agent_name"],
    },
}
ROUTES = {
    "order-agent": [
        "Any news on the shoes I bought last Friday?",
        "The tracking page has said 'label created' for a week.",
        "Will my package arrive before Christmas?",
        "order 88213 status pls",
        "It says delivered but there is nothing on my porch.",
        "Hi, has my new phone left the warehouse?",
        "Which carrier are you using for my desk?",
        "I'm still waiting for the second box.",
        "I never got a dispatch email.",
        "Is my coffee machine on its way?",
    ],
    "after-sale-agent": [
        "My coffee machine leaks all over the counter.",
        "The phone freezes whenever I open the camera.",
        "Hi, the remote has stopped responding.",
        "The vacuum I ordered last month has lost its suction.",
        "keyboard types double letters",
        "The speaker won't pair with my tablet.",
        "It was delivered this morning and the display is dead.",
        "Why does my fridge keep beeping?",
        "The zip on the jacket came off after two days.",
        "My watch gets very hot while charging.",
    ],
}

BROKER = "You answer questions about share prices. Use lookup_stock_ticker for every price; never guess one."
STOCK = {
    "name": "lookup_stock_ticker",
    "description": "Look up the current share price of a company by its name or ticker symbol.",
    "parameters": {
        "type": "object",
        "properties": {"company_name_or_stock_ticker": {"type": "string"}},
        "required": ["company_name_or_stock_ticker"],
    },
}
CALLS = {
    "lookup_stock_ticker": [
        "What does Microsoft stock cost right now?",
        "NFLX",
        "Is Boeing up or down today?",
        "price of alibaba",
        "Hello, what is Disney at?",
        "I own some Shell shares. What are they worth?",
        "Check GOOG please",
        "How much would ten shares of Intel cost me?",
        "Thanks! And Samsung?",
        "Where did Walmart close?",
    ],
    "answer": [
        "Hi",
        "Good afternoon!",
        "Thank you so much",
        "Bye for now",
        "How's it going?",
        "Are you a robot?",
        "What is an index fund?",
        "Why do companies issue shares?",
        "Write a haiku about rain.",
        "ok cool",
    ],
}


class Decided(Exception):
    """The model began to answer, which is all that needs to be known."""


def decision(model: Model, job: str, tool: dict[str, Any], message: str) -> str:
    def on_text(text: str) -> None:
        if text:
            raise Decided

    messages = [SystemMessage(f'You are the agent "agent". {job}'), HumanMessage(message)]
    try:
        calls = model.attempt(ModelRequest(messages, [tool]), on_text).tool_calls
    except Decided:
        return "answer"
    return str(calls[0]["args"].get("agent_name", calls[0]["name"])) if calls else "answer"


def decisions(model: Model) -> None:
    for title, job, tool, cases in (("routes", SUPPORT, TRANSFER, ROUTES), ("tool", BROKER, STOCK, CALLS)):
        marks = []
        for wanted, messages in cases.items():
            for message in messages:
                found = decision(model, job, tool, message)
                marks.append(found == wanted)
                if found != wanted:
                    print(f"  {message!r}: {found}, not {wanted}", flush=True)
        print(f"{title}: {sum(marks)} of {len(marks)} right", flush=True)


def ours(model: Model, system: str, user: str, tokens: int, on_text: Callable[[str], None]) -> None:
    messages = [SystemMessage(system), HumanMessage(user)]
    model.attempt(ModelRequest(messages, temperature=0, max_output_tokens=tokens), on_text)


def theirs(client: Client, system: str, user: str, tokens: int, on_text: Callable[[str], None]) -> None:
    chat = [{"role": "system", "content": system}, {"role": "user", "content": user}]
    client.complete(chat, on_text, temperature=0, max_tokens=tokens)


@contextmanager
def llama_server(program: str, file: str) -> Iterator[Client]:
    """llama.cpp's server with its own defaults, but for the context size."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    key = secrets.token_hex()
    command = [program, "-m", file, "--port", str(port), "--api-key", key, "-c", "8192"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            client = Client(f"http://127.0.0.1:{port}", key)
            while process.poll() is None:
                try:
                    client.properties()
                    break
                except ModelError:
                    time.sleep(0.2)
            else:
                sys.exit(f"{program} could not serve {file}.")
            yield client
        finally:
            process.terminate()


def timed(speak: Speaker, system: str, user: str, tokens: int) -> list[float]:
    """When each piece of text came, in seconds from the start."""
    start = time.perf_counter()
    times: list[float] = []
    speak(system, user, tokens, lambda text: times.append(time.perf_counter() - start) if text else None)
    return times


def one_round(speak: Speaker, number: int) -> dict[str, float]:
    system = f"{number}. {TEACHER}"  # The number keeps earlier rounds out of the cache.
    cold = timed(speak, system, "Explain at length why the sky is blue.", OUTPUT_TOKENS)
    timed(speak, OTHER, "Good morning.", 1)
    warm = timed(speak, system, "Why does ice float?", 1)
    return {
        "first token, new prompt (s)": cold[0],
        "first token, after another agent (s)": warm[0],
        "tokens a second": (len(cold) - 1) / (cold[-1] - cold[0]),
    }


@contextmanager
def one_core_busy() -> Iterator[None]:
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as spinner:
        try:
            yield
        finally:
            spinner.kill()


def speed(model: Model, file: str, program: str, rounds: int) -> None:
    print(f"{os.cpu_count()} cores, {psutil.cpu_percent(2):.0f}% busy before the start")
    with llama_server(program, file) as client:
        sides: dict[str, Speaker] = {
            "graphtroupe": partial(ours, model),
            "llama-server": partial(theirs, client),
        }
        print("Idle:")
        compare(sides, range(rounds))
        print("With one core busy:")
        with one_core_busy():
            compare(sides, range(rounds, 2 * rounds))


def compare(sides: dict[str, Speaker], rounds: range) -> None:
    results: dict[str, list[dict[str, float]]] = {side: [] for side in sides}
    for number in rounds:
        for side in sorted(sides, reverse=number % 2 == 1):
            results[side].append(one_round(sides[side], number))
    for measure in results["graphtroupe"][0]:
        for side, rows in results.items():
            values = [row[measure] for row in rows]
            print(
                f"{measure:38}{side:14}{statistics.median(values):6.2f} ({min(values):.2f}-{max(values):.2f})"
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("what", choices=["speed", "decisions"])
    parser.add_argument("--model", default=LAST_RESORT, help="a repository, a folder or a .gguf file")
    parser.add_argument("--llama-server", default="llama-server", help="the program; by default from PATH")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    program = shutil.which(options.llama_server)
    if options.what == "speed" and not program:
        parser.error(f"{options.llama_server} was not found. Install llama.cpp, or pass --llama-server.")
    environment = dict(os.environ)
    model = load(options.model, Frame(Run()))
    for name in os.environ.keys() - environment.keys():
        del os.environ[name]  # The other side must not inherit our thread settings.
    if options.what == "decisions":
        decisions(model)
    else:
        speed(model, str(model_file(options.model, Status())), str(program), options.rounds)


if __name__ == "__main__":
    main()

"""What every side shares: the model's name, the prompts and the tools."""

import asyncio
import random
import time
from typing import Any

MODEL = "gemini-3.5-flash-lite"
MESSAGE = "Tell me about the company that makes the Orion electric bicycle."
REPLY_CHARS = 800
ROUNDS = 3
BRANCHES = 50
CHAIN = 4
SLOW_TOOL_SECONDS = 0.4

MODEL_CALLS = {
    "poet": 1,
    "assistant": 2,
    "pipeline": 2,
    "long_pipeline": 2,
    "searchers": 7,
    "refiner": 2 * ROUNDS + 1,
    "fan_out": BRANCHES,
    "uneven": CHAIN + 3,
}
"""For one turn of each workload."""

ASSISTANT = "Answer the user's questions. Use your tools for facts that you do not have."
POET = "Write a rhyming poem, in English, on the user's subject. Give only the poem."
TRANSLATOR = "Translate this poem into French, so that it still rhymes.\n\n{poem}"
SEARCHERS = {
    "profile": "Use search to find the company's mission, headquarters and chief executive.",
    "news": "Use search to find three or four recent headlines about the company.",
    "financials": "Use search to find the company's share trend or latest earnings.",
}
COMPILER = "Join these findings into one short report.\n\n{profile}\n\n{news}\n\n{financials}"
WRITER = "Write the function that the user asks for. Revise it to meet this review, if any.\n\n{feedback?}"
REVIEWER = "Review this code. If it is good, call exit_loop. If not, say what to change.\n\n{code}"
PRESENTER = "Show this code to the user, and explain it.\n\n{code}"
CRITIC = "Give your own opinion of the user's subject."

_VOCABULARY = (
    "the a of and to in is that for with as on by at from it an be this which battery motor frame city "
    "river market quarter growth morning silver quiet factory design engine report winter price road "
    "light garden number signal harbour window simple early rises makes holds turns follows builds"
)
_WORDS = _VOCABULARY.split()


def sides_of(workload: str) -> list[str]:
    """The sides that can do it."""
    single = ["create_agent"] if workload in ("poet", "assistant") else []
    return ["adk", "adk_workflow", "by_hand", *single, "graphtroupe"]


def prose(seed: int, length: int = REPLY_CHARS) -> str:
    """Text that differs from reply to reply, so that neither a cache nor compression is flattered."""
    return " ".join(random.Random(seed).choices(_WORDS, k=length // 2))[: length - 1] + "."


_RESULTS = [{"url": f"https://example.com/{number}", "snippet": prose(number, 230)} for number in range(3)]


def search(query: str) -> dict[str, Any]:
    """Search the web."""
    return {"results": _RESULTS}


def share_price(symbol: str) -> dict[str, Any]:
    """Give the latest price of a company's shares."""
    return {"symbol": symbol, "price": 41.5}


def convert(amount: float, source: str, target: str) -> dict[str, Any]:
    """Convert an amount from one currency to another."""
    return {"amount": amount, "source": source, "target": target}


TOOLS: list[Any] = [search, share_price, convert]
"""The assistant's. The server's model calls the first in every turn."""


def slow_search(query: str) -> dict[str, Any]:
    """Search the web."""
    time.sleep(SLOW_TOOL_SECONDS)
    return search(query)


async def slow_async_search(query: str) -> dict[str, Any]:
    """Search the web."""
    await asyncio.sleep(SLOW_TOOL_SECONDS)
    return search(query)

"""Numbers, times and values as short text."""

import json
import time
from typing import Any

from graphtroupe.events import CaseChosen
from graphtroupe.sessions.timeline import Spending


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def duration(seconds: float) -> str:
    if seconds < 1:
        return f"{seconds * 1000:.0f} ms"
    return f"{seconds:.1f} s" if seconds < 60 else "{} min {} s".format(*divmod(round(seconds), 60))


def ago(moment: float) -> str:
    seconds = time.time() - moment
    for size, unit in ((86_400, "day"), (3600, "hour"), (60, "minute")):
        if seconds >= size:
            return f"{counted(int(seconds // size), unit)} ago"
    return "just now"


def brief(value: Any, limit: int = 160) -> str:
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)
    text = " ".join(text[: limit * 4].split())
    return text if len(text) <= limit else f"{text[:limit]}…"


def token_counts(spent: Spending) -> str:
    """With the cost of those tokens."""
    cached = f" ({spent.cached_tokens:,} cached)" if spent.cached_tokens else ""
    reasoning = f" ({spent.reasoning_tokens:,} reasoning)" if spent.reasoning_tokens else ""
    return f"{spent.input_tokens:,} in{cached} · {spent.output_tokens:,} out{reasoning} · {spent.cost_text}"


def spending_line(spent: Spending) -> str:
    return f"{counted(spent.model_calls, 'model call')}, {spent.tokens_text}, {spent.cost_text}"


def choice_text(choice: CaseChosen) -> str:
    value = brief(json.dumps(choice.value, ensure_ascii=False), 60)
    return f"{value} runs {choice.to or 'nothing'}{', by default' * choice.by_default}"

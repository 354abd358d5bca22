"""What a call costs in US dollars, by the user's own prices or the table that `genai-prices` ships."""

import functools
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from graphtroupe.models.base import Model
from graphtroupe.settings import Price, Settings

_NAMED = re.compile(r"(?:replay of )?(?:\w+\((.+)\)|\w+:(.+))")
_EMBEDDED = re.compile(r"(replay of )?local:")
# Open weights on the user's own machine do not cost what their maker charges.
_SELF_HOSTED = re.compile(r"ollama|llamacpp|:11434$", re.IGNORECASE)


def bare_name(model: Model) -> str:
    """The name that the provider knows it by. Empty for a chat model object that has none."""
    named = _NAMED.fullmatch(model.name)
    return (named[1] or named[2]).removeprefix("models/") if named else ""


def is_priced(model: Model, settings: Settings) -> bool:
    return cost_of(model, settings, {"input_tokens": 1}) is not None


def cost_of(model: Model, settings: Settings, used: Mapping[str, Any]) -> float | None:
    """`used` has fields of `ModelFinished`. None if the price or the tokens are unknown."""
    names = [name for name in (used.get("model"), bare_name(model)) if name]
    stated = next(filter(None, (settings.prices.get(name.lower()) for name in (model.name, *names))), None)
    if stated == Price(0, 0, 0) or (stated is None and _EMBEDDED.match(model.name)):
        return 0.0
    given: int = used.get("input_tokens", 0)
    written: int = used.get("output_tokens", 0)
    if not (given or written):
        return None
    cached: int = min(used.get("cached_tokens", 0), given)
    if stated:
        return ((given - cached) * stated.input + cached * stated.cached + written * stated.output) / 1e6
    if not names or _SELF_HOSTED.search(model.provider):
        return None
    library = _library()
    usage = library.Usage(
        input_tokens=given,
        output_tokens=written,
        cache_read_tokens=cached,
        cache_write_tokens=min(used.get("cache_write_tokens", 0), given - cached),
        output_reasoning_tokens=min(used.get("reasoning_tokens", 0), written),
        web_searches=sum(map(_searches, used.get("provider_tools", ()))),
    )
    seller = _seller(model.provider)
    for name in names:
        # An unknown seller is taken for a gateway that passes on the maker's price. A tag is Ollama's.
        if seller or ":" not in name:
            with suppress(LookupError, ValueError):
                return float(library.calc_price(usage, name, provider_id=seller).total_price)
    return None


def _searches(tool: Mapping[str, Any]) -> int:
    if tool["name"] not in ("web_search", "google_search"):
        return 0
    queries = tool["args"].get("queries") if tool["name"] == "google_search" else None
    return len(queries) if queries else 1


def _library() -> Any:
    """Loaded after the first reply. Its updater is never started, so it uses no network."""
    import genai_prices

    return genai_prices


@functools.lru_cache(maxsize=64)
def _seller(provider: str) -> str | None:
    """The table's id for `Model.provider`, which is a host, a name or a chat model's class."""
    name = provider.lower().removeprefix("chat").removesuffix("chat")
    is_host = "." in name or ":" in name
    with suppress(LookupError):
        table = _library().data_snapshot.get_snapshot()
        found = table.find_provider(None, None if is_host else name, f"https://{provider}/")
        return str(found.id)
    return None

"""Errors and notices as the page tells them. They are stored as text, so they are known by their words."""

import re
from contextlib import suppress

from graphtroupe.errors import UsageError
from graphtroupe.settings import load_settings

_MENU = "the model menu, at the top right"

_ANYWHERE = {
    r"Pass it with the message\.": "Fill it in under Inputs.",
    r" with new_turn=True \(--new-turn on the command line\)": ' with "Give this turn up" ticked',
    r" or `Session\(graph, thread\)\.adopt\(\)`.*": ".",
    r"Check the thread id\.": "It may have been deleted.",
    r"Resume then,": "Retry then,",
    r"GRAPHTROUPE_MAX_COST or max_cost": "GRAPHTROUPE_MAX_COST",
    r"^The edited arguments are wrong:": "The call did not run. Correct this, and approve again:",
    r"(?<=: )Value error, ": "",
    r"(?<=: )(Input|String|List|Decimal input) should": "it should",
}
_WITHOUT_A_SERVER = {
    r"needs \w+_API_KEY, in the environment or in \.env\.": f"needs an API key. Paste one in {_MENU}.",
    r"put GOOGLE_API_KEY in \.env \((free at \S+)\), or set GRAPHTROUPE_MODEL=openai:NAME": (
        rf"choose another in {_MENU}. Gemini's keys are \1"
    ),
    r"or set GRAPHTROUPE_MODEL=local:FILE\.gguf, or put GOOGLE_API_KEY in \.env": (
        f"or choose another model in {_MENU}"
    ),
    r"Put GOOGLE_API_KEY in \.env, or set GRAPHTROUPE_MODEL=.*": f"Choose another model in {_MENU}.",
    r"set GRAPHTROUPE_MODEL to a larger model": f"choose a larger model in {_MENU}",
    r"Check (\w+_API_KEY|the provider's API key)": f"Check the API key in {_MENU}",
    r"(?<=top right) and OPENAI_BASE_URL": ", and OPENAI_BASE_URL",
    r"(, choose another model)? or set GRAPHTROUPE_FALLBACK_MODEL": f" or choose another model in {_MENU}",
    r"Check the model's name and": f"Check the model's name in {_MENU}, and",
    r"Choose a model with vision": f"Choose a model with vision in {_MENU}",
}
_PASSING = re.compile(r"(?s).*\. Trying again( in \d+ s)?\.|Waiting \d+ s to stay .*|.*\. Waiting for it\.")
_LASTING = re.compile(
    r"(refused (the API key|the request|access|your Google credentials)|was not found"
    r"|found the request too long|cannot read images|blocked the request \(\w+\))(: \"|\. [A-Z])"
    r"|The turn (used its budget|reached its (cap|limit)) of|The cap of \S+ cannot be kept"
    r"|reached its limit of \d+ rounds|Raise its max_items|which it does not declare|which is read-only"
    r"|has no loop to end|context\.deps is None|needs \w+_API_KEY"
    r"|The graph has changed since this turn began|the price of \S+ is unknown"
)


def for_page(text: str) -> str:
    """With the page's own controls in place of variables and arguments, where it has them."""
    for old, new in _ANYWHERE.items():
        text = re.sub(old, new, text)
    with suppress(UsageError):  # The settings may be what is wrong.
        if not load_settings().server_url:
            for old, new in _WITHOUT_A_SERVER.items():
                text = re.sub(old, new, text)
    return text


def is_passing(notice: str) -> bool:
    """Whether it tells of a wait, and so is true only until the work goes on."""
    return bool(_PASSING.fullmatch(notice))


def is_lasting(error: str) -> bool:
    """Whether the turn would fail in the same way again, unless the model, a setting or the code changed."""
    return bool(_LASTING.search(error))

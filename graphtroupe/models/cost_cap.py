"""The cap in dollars on a turn. A call's cost is known only afterwards, so the last call may pass it."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from graphtroupe.errors import UsageError
from graphtroupe.models.base import Model
from graphtroupe.models.choice import spec_of
from graphtroupe.models.pricing import bare_name, cost_of, is_priced
from graphtroupe.models.request import ModelRequest
from graphtroupe.models.resolve import resolve
from graphtroupe.runtime.effects import current_effects
from graphtroupe.runtime.frame import Frame
from graphtroupe.runtime.run import BudgetError

_POLL_SECONDS = 0.02
_LONG_REPLY = 4096  # Tokens.
_CHARACTERS_PER_TOKEN = 3


def check_prices(frame: Frame, models: Iterable[Any]) -> None:
    """Refuse a capped turn before its first call, if one of its agents' `models` has no price."""
    run = frame.run
    if run.max_cost is None or not current_effects().needs_model:
        return
    for model in (*models, *filter(None, [run.settings.fallback_model])):
        model = run.options.model if model is None else model
        if isinstance(model, str | None) and spec_of(model, run.settings, run.api_key).startswith("local"):
            continue  # It is free, and slow to load.
        try:
            resolved = resolve(model, frame)
        except UsageError:
            continue  # The agent that needs it will say what is wrong.
        _check_price(frame, resolved, UsageError)


@contextmanager
def within_cap(frame: Frame, model: Model, request: ModelRequest) -> Iterator[None]:
    """Around one call. It waits while the calls in flight may use up what is left."""
    run = frame.run
    if run.max_cost is None or not current_effects().needs_model:
        yield
        return
    _check_price(frame, model, BudgetError)
    likely = {
        "input_tokens": len(str([request.tools, [m.text for m in request.messages]]))
        // _CHARACTERS_PER_TOKEN,
        "output_tokens": request.max_output_tokens or _LONG_REPLY,
    }
    estimate = cost_of(model, run.settings, likely) or 0.0
    while (reserved := run.reserve(frame.agent, estimate)) is None:
        frame.sleep(_POLL_SECONDS)
    try:
        yield
    finally:
        run.release(reserved)


def _check_price(frame: Frame, model: Model, kind: type[Exception]) -> None:
    if not is_priced(model, frame.run.settings):
        raise kind(
            f"The turn has a cap in dollars, but the price of {model.name} is unknown. State it in dollars "
            f"for a million tokens, as GRAPHTROUPE_PRICES={bare_name(model) or model.name}=INPUT/OUTPUT, "
            "or remove the cap (GRAPHTROUPE_MAX_COST or max_cost)."
        )

"""Amounts in US dollars. None is an unknown amount, and is never taken for zero."""

from collections.abc import Iterable


def total(costs: Iterable[float | None]) -> float | None:
    """None if any part is unknown."""
    amount = 0.0
    for cost in costs:
        if cost is None:
            return None
        amount += cost
    return round(amount, 12)  # So that 0.1 and 0.2 make 0.3.


def dollars(cost: float | None) -> str:
    """With enough places that a small amount does not look like nothing."""
    if cost is None:
        return "unknown"
    if cost == 0 or cost >= 1:
        return f"${cost:,.2f}"
    if cost < 0.000001:
        return "under $0.000001"
    places = 4 if cost >= 0.001 else 6
    return "$" + f"{cost:.{places}f}".rstrip("0").ljust(4, "0")

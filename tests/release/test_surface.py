"""A program written against the release keeps working: things may be added, and nothing else."""

import importlib
import json
from pathlib import Path

import pytest

from tests.release import surface

RELEASED = json.loads((Path(__file__).with_name("samples") / "surface.json").read_text())


def breaks(old, new, where=""):
    """What `new` lacks of `old`."""
    if where.endswith(".parameters"):
        yield from broken_parameters(old, new, where)
    elif isinstance(old, dict):
        for name, part in old.items():
            yield from (
                breaks(part, new[name], f"{where}.{name}") if name in new else [f"{where}.{name} is gone"]
            )
    elif isinstance(old, list):
        yield from (f"{where} lacks {item}" for item in old if item not in new)
    elif old != new and not (where.endswith(".required") and old):
        yield f"{where} was {old}, and is {new}"


def broken_parameters(old, new, where):
    now = {name: (place, kind, default) for place, (name, kind, default) in enumerate(new)}
    for place, (name, kind, default) in enumerate(old):
        if name not in now:
            yield f"{where}: {name} is gone"
        elif kind.startswith("POSITIONAL") and now[name][:2] != (place, kind):
            yield f"{where}: {name} has moved"
        elif default not in (None, now[name][2]):
            yield f"{where}: the default of {name} has changed"
    for name, kind, default in new:
        if default is None and not kind.startswith("VAR") and name not in [was[0] for was in old]:
            yield f"{where}: {name} is new, and required"


@pytest.mark.parametrize("module", RELEASED["modules"])
def test_released_names_keep_their_parameters(module):
    found = importlib.import_module(module)
    old = RELEASED["modules"][module]
    now = {name: surface.describe(getattr(found, name)) for name in old if hasattr(found, name)}
    assert list(breaks(old, now, module)) == []


@pytest.mark.parametrize("part", ["commands", "routes", "scenarios"])
def test_released_flags_routes_and_scenarios_are_kept(part):
    assert list(breaks(RELEASED[part], getattr(surface, part)(), part)) == []


def test_released_variables_are_still_read():
    from graphtroupe.settings import VARIABLES

    assert set(RELEASED["variables"]) <= set(VARIABLES)


@pytest.mark.parametrize(
    ("changed", "complaint"),
    [
        (lambda text, *, id=None, size=1: None, None),
        (lambda text: None, "size is gone"),
        (lambda text, *, size=2: None, "default of size"),
        (lambda id, text, *, size=1: None, "text has moved"),
        (lambda text, *, id, size=1: None, "id is new, and required"),
    ],
)
def test_the_comparison_tells_an_addition_from_a_break(changed, complaint):
    found = list(breaks(surface.describe(lambda text, *, size=1: None), surface.describe(changed)))
    assert complaint in found[0] if complaint else not found

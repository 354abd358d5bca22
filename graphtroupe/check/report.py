"""Collects problems, so that `build` can report all of them at once."""

import difflib
from collections.abc import Callable, Iterable
from typing import TypeVar

from pydantic import PydanticUndefinedAnnotation, PydanticUserError

from graphtroupe.errors import Problem
from graphtroupe.wiring import Site

T = TypeVar("T")


class Report:
    def __init__(self) -> None:
        self._problems: dict[tuple[str | None, tuple[str, ...], str], Problem] = {}
        self._warnings: dict[tuple[str | None, tuple[str, ...], str], Problem] = {}

    @property
    def problems(self) -> list[Problem]:
        return list(self._problems.values())

    @property
    def warnings(self) -> list[Problem]:
        return list(self._warnings.values())

    def add(self, site: Site, message: str, fix: str, *, warning: bool = False) -> None:
        """A warning does not stop the build."""
        # A block that serves several agents as a tool is reported once.
        identity = (site.block.source, site.path[-1:], message)
        found = self._warnings if warning else self._problems
        found.setdefault(identity, Problem(site.path, message, fix, site.block.source))

    def attempt(self, site: Site, what: str, fix: str, prepare: Callable[[], T]) -> T | None:
        """The result of `prepare`, or None and a problem if it refuses what the user declared."""
        try:
            return prepare()
        except (PydanticUserError, PydanticUndefinedAnnotation) as error:
            reason = f"JSON cannot hold one of its types ({str(error).splitlines()[0].split('. ')[0]})"
        except TypeError as error:
            reason = str(error)
        self.add(site, f"{what} cannot be used: {reason}.", fix)
        return None


def suggestion(name: str, names: Iterable[str]) -> str:
    """ "Did you mean ...? " for the nearest name, or nothing."""
    lowered = {candidate.lower(): candidate for candidate in names}
    nearest = difflib.get_close_matches(name.lower(), lowered, n=1)
    return f'Did you mean "{lowered[nearest[0]]}"? ' if nearest else ""

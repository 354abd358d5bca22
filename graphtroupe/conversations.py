"""The old name of `graphtroupe.sessions`, from which programs imported the types that they are handed."""

import sys

from graphtroupe.sessions import result, session, steps

__path__: list[str] = []

sys.modules.update({f"{__name__}.result": result, f"{__name__}.session": session, f"{__name__}.steps": steps})

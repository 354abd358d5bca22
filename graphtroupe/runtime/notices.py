"""A way to tell the user something, for code that is not handed the run."""

import logging

from graphtroupe.events import Notice
from graphtroupe.runtime.frame import current_frame


def notify(text: str) -> None:
    """A `Notice`, once in a run. Outside any run it is logged."""
    if (frame := current_frame()) is None:
        logging.getLogger("graphtroupe").warning(text)
    elif frame.run.first_time(text):
        frame.emit(Notice, text=frame.run.redact(text))

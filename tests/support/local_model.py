"""A real model that is small enough for tests. Its answers are poor, so assert on their form."""

import pytest

from graphtroupe.errors import ModelError
from graphtroupe.models.local import load
from graphtroupe.runtime.frame import Frame
from graphtroupe.runtime.run import Run
from graphtroupe.settings import Settings

REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"


def small_model_spec():
    """The spec of the model, downloaded and converted. Skips the test if it cannot be downloaded.

    Mark the test `slow` and `download`.
    """
    try:
        load(REPOSITORY, Frame(Run(settings=Settings.model_construct(), listener=lambda event: None)))
    except ModelError as error:
        if not str(error).startswith("Cannot download"):
            raise
        pytest.skip(str(error))
    return f"local:{REPOSITORY}"

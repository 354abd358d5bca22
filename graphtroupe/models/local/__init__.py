"""The embedded model, for `local` and `local:REPO_OR_PATH`. It is loaded once per process."""

import importlib.util
import platform
import threading
from concurrent.futures import Future
from pathlib import Path

from graphtroupe.errors import UsageError
from graphtroupe.models.base import Model
from graphtroupe.models.local.progress import Status, follow
from graphtroupe.runtime.frame import Frame
from graphtroupe.runtime.threads import submit

__all__ = ["load"]

_loads: dict[str | None, tuple[Future[Model], Status]] = {}
_lock = threading.Lock()


def load(source: str | None, frame: Frame) -> Model:
    """The model in a GGUF file, a folder or a Hugging Face repository; the default one for None.

    The work is done on a thread of its own, so that every waiting run sees progress and can stop.
    """
    key = str(Path(source).absolute()) if source and Path(source).exists() else source
    with _lock:
        if key not in _loads or _failed(_loads[key][0]):
            status = Status()
            _loads[key] = submit(_start, source, frame.run.settings.context_tokens, status), status
        future, status = _loads[key]
    follow(future, status, frame)
    return future.result()


def check_installed() -> None:
    """Raises `UsageError` where pip left llama.cpp out, for want of a wheel."""
    if not importlib.util.find_spec("xllamacpp"):
        raise UsageError(
            f"The embedded model needs xllamacpp, which is not installed. It may have no wheel for this "
            f"machine ({platform.system()} on {platform.machine()}). Put GOOGLE_API_KEY in .env, or set "
            "GRAPHTROUPE_MODEL=openai:NAME with the OPENAI_BASE_URL of a local server such as Ollama."
        )


def _failed(future: Future[Model]) -> bool:
    return future.done() and future.exception() is not None


def _start(source: str | None, context_tokens: int | None, status: Status) -> Model:
    check_installed()  # Before gigabytes are fetched for nothing.
    from graphtroupe.models.local.files import default_file, model_file
    from graphtroupe.models.local.model import LocalModel
    from graphtroupe.models.local.server import serve

    source, file = (source, model_file(source, status)) if source else default_file(status)
    status.report(f"Loading {source}")
    return LocalModel(serve(file, context_tokens), f"local:{source}")

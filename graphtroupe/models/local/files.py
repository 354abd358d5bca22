"""From a path or a repository's name to a GGUF file on this disk. What is cached needs no network."""

import hashlib
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from filelock import FileLock
from platformdirs import user_cache_path

from graphtroupe.errors import ModelError, UsageError
from graphtroupe.models.local.progress import Status

DEFAULT = "Qwen/Qwen3-4B-GGUF"
FALLBACK = "HuggingFaceTB/SmolLM3-3B"
LAST_RESORT = "HuggingFaceTB/SmolLM2-1.7B-Instruct"

_RANKED = (DEFAULT, FALLBACK, LAST_RESORT)
_CONVERSION = "v1"  # Raise it when `convert` writes something else, so that old files are not used.
_PREFERRED = ("q4_k_m", "q4_0", "q4", "q5", "q6", "q8")
_SHARD = re.compile(r"-\d{5}(?=-of-\d{5}\.gguf$)")
_REPOSITORY = re.compile(r"\w[\w.-]*/\w[\w.-]*", re.ASCII)
_CONVERTED_FILES = re.compile(
    r"(config|tokenizer|tokenizer_config)\.json|chat_template\.jinja|[^/]+\.safetensors"
)
_FORMS = "Give a .gguf file, a folder, or a Hugging Face repository such as OWNER/NAME."


def default_file(status: Status) -> tuple[str, Path]:
    """The best model that is on this disk, or else the best that can be downloaded, with its name."""
    *better, last = [name for name in _RANKED if _cached(name)][:1] or _RANKED
    for name in better:
        # If the cause is the network or the disk, the last model's own error will name it.
        with suppress(ModelError, UsageError):
            return name, _announced_file(name, status)
    return last, _announced_file(last, status)


def _announced_file(name: str, status: Status) -> Path:
    if better := _RANKED[: _RANKED.index(name)]:
        status.notices.append(
            f"{DEFAULT} could not be downloaded, so {name} is used. For a stronger model, run once with "
            f"GRAPHTROUPE_MODEL={' or '.join(f'local:{other}' for other in better)}."
        )
    return model_file(name, status)


def needs_download(source: str | None) -> bool:
    """Whether loading it would fetch anything. None is the default model."""
    if source is None:
        return not any(map(_cached, _RANKED))
    return not Path(source).exists() and _is_repository(source) and not _cached(source)


def _is_repository(source: str) -> bool:
    return bool(_REPOSITORY.fullmatch(source)) and not source.lower().endswith(".gguf")


def model_file(source: str, status: Status) -> Path:
    path = Path(source)
    try:
        if path.is_file():
            return path
        if path.is_dir():
            return _from_folder(path, status)
        if not _is_repository(source):
            raise UsageError(f"There is no model at {source}. {_FORMS}")
        return _cached(source) or _from_repository(source, status)
    except OSError as error:
        raise ModelError(
            f"Cannot prepare {source}: {error.strerror or error}. "
            f"Check that it is readable, and that {_cache()} is writable and has room."
        ) from error


def _cache() -> Path:
    """Apart from the conversations, which people move, back up and delete."""
    return user_cache_path("graphtroupe", appauthor=False) / "models"


def _entry(name: str, suffix: str) -> Path:
    return _cache() / f"{name.replace('/', '--')}.{suffix}"


def _cached(repository: str) -> Path | None:
    file = _entry(repository, f"{_CONVERSION}.gguf")
    pointer = _entry(repository, "path")  # A ready-made GGUF stays in Hugging Face's own cache.
    if pointer.is_file():
        file = Path(pointer.read_text(encoding="utf-8"))
    return file if file.is_file() else None


def _best_gguf(names: Iterable[str]) -> list[str]:
    """The parts of the most suitable quantisation, first part first."""
    found = sorted(n for n in names if n.lower().endswith(".gguf") and not re.search(r"mmproj|^\._", n))
    best = next((name for kind in (*_PREFERRED, "") for name in found if kind in name.lower()), "")
    return [name for name in found if _SHARD.sub("", name) == _SHARD.sub("", best)]


def _from_folder(folder: Path, status: Status) -> Path:
    names = sorted(file.name for file in folder.iterdir())
    if parts := _best_gguf(names):
        return folder / parts[0]
    used = [folder / name for name in _convertible(names, str(folder))]
    stamp = [(str(file.resolve()), file.stat().st_size, file.stat().st_mtime_ns) for file in used]
    digest = hashlib.sha256(repr(stamp).encode()).hexdigest()[:12]
    return _converted(folder, f"{folder.resolve().name}-{digest}", str(folder), status)


def _convertible(names: list[str], source: str) -> list[str]:
    if "config.json" not in names or not any(name.endswith(".safetensors") for name in names):
        raise UsageError(f"{source} holds neither a .gguf file nor safetensors with a config.json. {_FORMS}")
    return sorted(filter(_CONVERTED_FILES.fullmatch, names), key=lambda name: name != "config.json")


def _from_repository(repository: str, status: Status) -> Path:
    from huggingface_hub import model_info

    try:
        info = model_info(repository, timeout=15)
    except Exception as error:
        raise _download_failure(repository, error) from error
    names = [file.rfilename for file in info.siblings or ()]
    if parts := _best_gguf(names):
        first, *_ = [_download(repository, name, info.sha, status) for name in parts]
        _cache().mkdir(parents=True, exist_ok=True)
        _entry(repository, "path").write_text(str(first), encoding="utf-8")
        return first

    from graphtroupe.models.local.convert import read_config

    config, *rest = _convertible(names, repository)
    folder = _download(repository, config, info.sha, status).parent
    try:
        read_config(folder)  # Before gigabytes are fetched for nothing.
    except ValueError as error:
        raise _not_convertible(repository, error) from error
    for name in rest:
        _download(repository, name, info.sha, status)
    return _converted(folder, repository, repository, status)


def _download(repository: str, name: str, revision: str | None, status: Status) -> Path:
    from huggingface_hub import hf_hub_download
    from huggingface_hub.utils.tqdm import tqdm

    furthest = 0

    class Counter(tqdm):
        """Draws nothing. A download may open several of these, so the furthest one counts."""

        def __init__(self, **options: Any) -> None:
            super().__init__(**{**options, "disable": True})  # type: ignore[no-untyped-call]
            self.size: int | None = options.get("total")

        def update(self, n: float | None = 1) -> None:
            nonlocal furthest
            self.n += n or 0
            furthest = max(furthest, int(self.n))
            status.report(
                f"Downloading {repository} ({name})", min(furthest, self.size or furthest), self.size
            )

    try:
        return Path(hf_hub_download(repository, name, revision=revision, tqdm_class=Counter))
    except Exception as error:
        raise _download_failure(repository, error) from error


def _download_failure(repository: str, error: BaseException) -> ModelError:
    responses = (getattr(cause, "response", None) for cause in (error, error.__cause__))
    status = next((response.status_code for response in responses if response is not None), None)
    if status in (401, 403, 404):
        cause = f"it does not exist or access was refused ({status})"
        fix = "Check the name, and set HF_TOKEN if it is gated"
    elif (isinstance(error, OSError) and error.filename) or getattr(error, "errno", None) == 28:
        cause, fix = str(error), "Check that Hugging Face's cache (HF_HOME) is writable and has room"
    else:
        first_sentence = " ".join(str(error).split()).partition(". ")[0]  # The rest is the library's advice.
        cause = first_sentence.rstrip(".") or type(error).__name__
        fix = "Check the network, or set HF_ENDPOINT to a mirror"
    return ModelError(
        f"Cannot download {repository}: {cause}. {fix}; "
        "or set GRAPHTROUPE_MODEL=local:FILE.gguf, or put GOOGLE_API_KEY in .env."
    )


def _converted(folder: Path, name: str, source: str, status: Status) -> Path:
    target = _entry(name, f"{_CONVERSION}.gguf")
    if target.is_file():
        return target
    from graphtroupe.models.local.convert import convert

    label = f"Converting {source}"
    status.report(label)
    target.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(target.with_suffix(".lock")):
        if not target.is_file():  # Another process may have made it meanwhile.
            partial = target.with_suffix(".partial")
            try:
                convert(folder, partial, lambda done, total: status.report(label, done, total))
                partial.replace(target)
            except (ValueError, LookupError, TypeError, FileNotFoundError) as error:
                raise _not_convertible(source, error) from error
            finally:
                partial.unlink(missing_ok=True)
    return target


def _not_convertible(source: str, error: Exception) -> UsageError:
    cause = f"{error} is missing from its files" if isinstance(error, KeyError) else error
    return UsageError(f"Cannot convert {source}: {cause}. Use a GGUF version of the model.")

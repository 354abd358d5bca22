"""Which model and settings are in force, and why."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote, urlsplit

from pydantic import SecretStr

from graphtroupe.common.env_file import parse_env, read_env_bytes
from graphtroupe.common.secrets import MASK
from graphtroupe.models.choice import spec_of
from graphtroupe.settings import VARIABLES, Settings
from ui.doctor.finding import Finding

_PROXIES = ("HTTPS_PROXY", "HTTP_PROXY", "ALL_PROXY")
_MISNAMED = (".env.txt", "env", "env.txt", ".env.local")


@dataclass(frozen=True)
class Setting:
    name: str
    value: str
    source: str
    """`environment`, `.env` or `default`."""
    overrides: tuple[str, ...] = ()
    """The other places that give it a value, in vain."""


def env_file() -> Path | None:
    path = Path(".env").absolute()
    return path if path.is_file() else None


def why_chosen(given: str | None, settings: Settings) -> str:
    if given:
        return "--model names it"
    if settings.model:
        return f"{settings.origins['model']} names it"
    if settings.vertex:
        return f"it is the default on Vertex AI, which {settings.origins['vertex']} turns on"
    if settings.google_api_key:
        return f"it is the default with a Google key, and there is {settings.origins['google_api_key']}"
    return "GRAPHTROUPE_MODEL is not set, and there is neither a Google key nor Vertex AI"


def in_force(settings: Settings, spec: str) -> list[Setting]:
    """Each of our settings that has a value, then the variables that the model's own library reads."""
    places = _places()
    listed = []
    for field, usual in {field: name for name, field in VARIABLES.items()}.items():
        value = getattr(settings, field)
        if origin := settings.origins.get(field):
            name, _, place = origin.partition(" in ")
            given = (
                f"{other} in {where}"
                for where, variables in places.items()
                for other in variables
                if VARIABLES.get(other) == field
            )
            lost = tuple(other for other in given if other != origin)
            listed.append(Setting(name, _shown(value), place.removeprefix("the "), lost))
        elif value is not None:
            listed.append(Setting(usual, _shown(value), "default"))
    return [*listed, *_of_libraries(places, spec)]


def check_settings(settings: Settings, spec: str) -> Finding:
    """Warns of what is allowed, but is probably not what was meant."""
    if doubts := list(_doubts(settings, spec)):
        causes, fixes = zip(*doubts, strict=True)
        return Finding("warning", " ".join(causes), " ".join(fixes))
    return Finding("ok", "Every value is valid.")


def secrets_of(settings: Settings) -> list[str]:
    """The keys, and the passwords and queries inside addresses, which an error may quote alone."""
    values = [value for variables in _places().values() for value in variables.values()]
    parts = [part for value in values for part in _private_parts(value)]
    return [*settings.secrets(), *parts, *map(unquote, parts)]


def _places() -> dict[str, dict[str, str]]:
    places = {".env": parse_env(read_env_bytes(Path(".env"))), "the environment": dict(os.environ)}
    return {
        place: {name.upper(): value.strip() for name, value in variables.items() if value.strip()}
        for place, variables in places.items()
    }


def _of_libraries(places: dict[str, dict[str, str]], spec: str) -> Iterator[Setting]:
    in_file, outside = places.values()
    prefix = spec.partition(":")[0].partition("_")[0].upper() + "_"
    for name, value in sorted({**in_file, **outside}.items()):
        if name in _PROXIES or (name.startswith(prefix) and name not in VARIABLES and spec != "local"):
            lost = (f"{name} in .env",) if in_file.get(name, value) != value else ()
            # We cannot know which of another library's values are secret.
            shown = _shown(value) if "://" in value else MASK
            yield Setting(name, shown, "environment" if name in outside else ".env", lost)


def _shown(value: object) -> str:
    if isinstance(value, SecretStr):
        return MASK
    if value is None:
        return "a placeholder"
    if isinstance(value, bool):
        return str(value).lower()
    text = f"{value:g}" if isinstance(value, float) else str(value)
    for part in _private_parts(text):
        text = text.replace(f"{part}@", f"{MASK}@").replace(f"?{part}", f"?{MASK}")
    return text


def _private_parts(address: str) -> list[str]:
    try:
        parts = urlsplit(address)
    except ValueError:
        return [address]
    private = [parts.password or parts.username, parts.query] if parts.netloc else []
    return [part for part in private if part]


def _doubts(settings: Settings, spec: str) -> Iterator[tuple[str, str]]:
    for name in settings.placeholders:
        yield f"{name} holds a placeholder, so it counts as unset.", f"Put your key in {name}, or remove it."
    for place, variables in _places().items():
        for name in variables:
            if name.startswith("GRAPHTROUPE_") and name not in VARIABLES:
                yield f"{name} in {place} is not a setting.", f"Correct the name {name}, or remove it."
    if not env_file() and spec_of(None, settings) == "local" and not settings.model:
        near = [*map(Path.cwd().joinpath, _MISNAMED), *(folder / ".env" for folder in Path.cwd().parents)]
        if unread := next(filter(os.path.isfile, near), None):
            yield f"{unread} is not read.", "Settings go in a file called .env in the working folder."
    if spec == spec_of(None, settings) == "local" and not settings.model:
        for field in ("openai_api_key", "openai_base_url"):
            if origin := settings.origins.get(field):
                yield f"{origin} does not choose a model.", "Set GRAPHTROUPE_MODEL=openai:NAME to use it."
                break
    if settings.server_url:
        yield (
            "Turns run on the server at GRAPHTROUPE_SERVER_URL, with its settings and not these.",
            "Run `graphtroupe doctor` on the server too.",
        )

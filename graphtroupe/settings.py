"""Settings, from the environment or `.env`: the working folder's, and that of a project which is loaded."""

import functools
import logging
import os
import re
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple
from urllib.parse import urlsplit

from platformdirs import user_data_path
from pydantic import AfterValidator, BeforeValidator, Field, PositiveInt, SecretStr, ValidationError
from pydantic_settings import BaseSettings, SettingsConfigDict

from graphtroupe.common.env_file import parse_env, read_env_bytes
from graphtroupe.common.secrets import secrets_among
from graphtroupe.errors import UsageError

_ENV_FILE = Path(".env")
_PREFIX = "GRAPHTROUPE_"
_UNPREFIXED = {
    "GEMINI_API_KEY": "google_api_key",
    "GOOGLE_API_KEY": "google_api_key",  # The later name wins.
    "GOOGLE_GEMINI_BASE_URL": "google_base_url",
    "GOOGLE_GENAI_USE_VERTEXAI": "vertex",
    "GOOGLE_GENAI_USE_ENTERPRISE": "vertex",
    "OPENAI_API_KEY": "openai_api_key",
    "OPENAI_BASE_URL": "openai_base_url",
}
_GOOGLE_CLOUD = {  # Other libraries read these too, so they are also foreign.
    "GOOGLE_CLOUD_PROJECT": "vertex_project",
    "GOOGLE_CLOUD_LOCATION": "vertex_location",
    "GOOGLE_VERTEX_BASE_URL": "vertex_base_url",
    "GOOGLE_APPLICATION_CREDENTIALS": "google_credentials",
}
_UNPREFIXED |= _GOOGLE_CLOUD
_SECRET_ENDINGS = ("_API_KEY", "_TOKEN", "_SECRET_ACCESS_KEY")
_PLACEHOLDER = re.compile(
    r"""(?:sk-|AIza)?(?: <.*> | \[.*\] | \{.*\} | [.…*x]{3,} | … | \#.* | todo | change[-_ ]?me
    | (?:your|paste|insert|replace|enter|put)[-_ ].* | your\w*key | .*[-_ ]here | .*(?:你的|您的).* )""",
    re.IGNORECASE | re.VERBOSE,
)
_AMOUNT = re.compile(r"\d{1,9}(\.\d*)?|\.\d+")
_QUOTES = {'""', "''", "“”", "‘’"}

_exported: dict[str, str] = {}
_project_files: tuple[Path, ...] = ()


def check_key(key: str) -> str:
    """Refuse a key that cannot go in an HTTP header, whose errors would quote it."""
    if not re.fullmatch(r"[!-~]+", key):
        raise ValueError("it holds a space or an unusual character, so copy it again")
    return key


def _check_secret(key: SecretStr) -> SecretStr:
    check_key(key.get_secret_value())
    return key


def check_url(url: str) -> str:
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0 or " " in url:
        raise ValueError("it should be an address that starts with http:// or https://")
    return url.rstrip("/")


_Key = Annotated[SecretStr, AfterValidator(_check_secret)]
_Url = Annotated[str, AfterValidator(check_url)]
_Seconds = Annotated[float, Field(gt=0, le=86_400)]
# Google's libraries take any other word for "no", so it is no error here either.
_Switch = Annotated[bool, BeforeValidator(lambda word: str(word).lower() in ("true", "1", "yes"))]
_Filled = Annotated[
    str | None, AfterValidator(lambda text: None if _PLACEHOLDER.fullmatch(text or "") else text)
]

Thinking = Literal["off", "low", "medium", "high"]
Dollars = Annotated[float, Field(gt=0, allow_inf_nan=False)]


class Price(NamedTuple):
    """US dollars for a million tokens."""

    input: float
    output: float
    cached: float


def _prices(text: Any) -> Any:
    if not isinstance(text, str):
        return text
    prices = {}
    for entry in filter(None, map(str.strip, re.split(r"[,;\n]", text))):
        name, _, listed = entry.rpartition("=")
        amounts = [amount.strip().removeprefix("$") for amount in listed.split("/")]
        if not name.strip() or len(amounts) not in (2, 3) or not all(map(_AMOUNT.fullmatch, amounts)):
            raise ValueError(
                f'"{entry}" should be MODEL=INPUT/OUTPUT or MODEL=INPUT/OUTPUT/CACHED, in dollars for a '
                "million tokens, such as qwen3=0.2/0.6"
            )
        prices[name.strip().lower()] = Price(*map(float, [*amounts, amounts[0]][:3]))
    return prices


class Settings(BaseSettings):
    """Get them from `load_settings`. docs/settings.md explains each."""

    model_config = SettingsConfigDict(env_prefix=_PREFIX, frozen=True, hide_input_in_errors=True)

    model: str | None = None
    fallback_model: str | None = None
    google_api_key: _Key | None = None
    google_base_url: _Url | None = None
    openai_api_key: _Key | None = None
    openai_base_url: _Url | None = None
    openai_api: Annotated[Literal["responses", "chat"], BeforeValidator(str.lower)] | None = None
    vertex: _Switch = False
    vertex_project: _Filled = None
    vertex_location: _Filled = None
    vertex_base_url: _Url | None = None
    google_credentials: _Filled = None
    thinking: Annotated[Thinking, BeforeValidator(str.lower)] | None = None

    home: Annotated[Path, AfterValidator(lambda path: Path(os.path.abspath(os.path.expanduser(path))))] = (
        Field(default_factory=lambda: user_data_path("graphtroupe", appauthor=False))
    )
    database_url: SecretStr | None = None

    redis_url: SecretStr | None = None
    server_tokens: SecretStr | None = None
    server_url: _Url | None = None
    token: _Key | None = None

    max_model_calls: PositiveInt = 100
    max_cost: Annotated[Dollars | None, BeforeValidator(lambda it: it and str(it).removeprefix("$"))] = None
    prices: Annotated[dict[str, Price], BeforeValidator(_prices)] = Field(default={})
    max_tool_rounds: PositiveInt = 10
    max_transfers: PositiveInt = 8
    max_concurrent_calls: PositiveInt = 16
    requests_per_minute: PositiveInt | None = None
    model_timeout: _Seconds = 120
    tool_timeout: _Seconds = 60
    context_tokens: PositiveInt | None = None
    vision: bool | None = None

    search: Annotated[Literal["duckduckgo", "google"], BeforeValidator(str.lower)] = "duckduckgo"
    weather_url: _Url | None = None
    allow_private_urls: bool = False

    placeholders: tuple[str, ...] = Field(default=(), exclude=True)
    """The key variables that were taken as unset, because they hold text such as `your-key-here`."""
    origins: dict[str, str] = Field(default={}, exclude=True, repr=False)
    """For each field that was set, its variable and place, as in `OPENAI_API_KEY in .env`."""
    foreign: dict[str, str] = Field(default={}, exclude=True, repr=False)
    """The variables in `.env` that belong to other libraries, and all of those in a project's."""
    foreign_secrets: tuple[str, ...] = Field(default=(), exclude=True, repr=False)

    @classmethod
    def settings_customise_sources(cls, *_: Any, **sources: Any) -> tuple[Any, ...]:
        # The stock sources take a placeholder for a key, and skip a broken line without a word.
        return sources["init_settings"], _gather

    def secrets(self) -> list[str]:
        """Values that must never be stored or shown."""
        held = (self.google_api_key, self.openai_api_key, self.database_url, self.redis_url, self.token)
        tokens = (
            re.findall(r":\s*([^\s,;]+)", self.server_tokens.get_secret_value()) if self.server_tokens else []
        )
        return [*(secret.get_secret_value() for secret in held if secret), *tokens, *self.foreign_secrets]


VARIABLES = {
    **{
        _PREFIX + name.upper(): name
        for name, field in Settings.model_fields.items()
        if not field.exclude and name not in _UNPREFIXED.values()
    },
    **_UNPREFIXED,
}
"""Each variable, with the field that it sets."""


def load_settings() -> Settings:
    """The current settings. Raises `UsageError`, naming the variable, when one is wrong."""
    try:
        folder = os.getcwd()
    except FileNotFoundError:
        raise UsageError("The working folder no longer exists. Change to one that does.") from None
    return _load((folder, *map(read_env_bytes, (_ENV_FILE, *_project_files)), *os.environ.items()))


def add_env_file(path: Path) -> None:
    """Read a project's `.env` too. It wins over the files before it, and all of it is exported."""
    global _project_files
    if path in _project_files:
        return
    variables = _read_project_file(path)
    for earlier in _project_files:
        differing = [
            name for name, old in _read_project_file(earlier).items() if variables.get(name, old) != old
        ]
        if differing:
            logging.getLogger("graphtroupe").warning(
                "%s overrides %s from %s, since the projects share one process. Start each by itself to "
                "keep them apart.",
                *(path, ", ".join(differing), earlier),
            )
    _project_files += (path,)


def export_foreign(settings: Settings) -> None:
    """Put the other variables of `.env` in the environment, where one that the user set wins."""
    for name, value in _exported.copy().items():
        if value != settings.foreign.get(name) and _exported.pop(name, None) == os.environ.get(name):
            os.environ.pop(name, None)
    for name, value in settings.foreign.items():
        if not os.environ.get(name):
            os.environ[name] = _exported[name] = value


@functools.lru_cache(maxsize=1)
def _load(_everything_that_they_depend_on: tuple[Any, ...]) -> Settings:
    try:
        return Settings()
    except ValidationError as error:
        origins = _gather()["origins"]
        faults = {str(fault["loc"][0]): fault["msg"] for fault in error.errors()}
        raise UsageError(" ".join(_explain(origins[field], why) for field, why in faults.items())) from None


def _gather() -> dict[str, Any]:
    """Each field's value, and where it came from. The environment wins over the file."""
    in_file = _read(_ENV_FILE)
    projects = {str(path): _read_project_file(path) for path in _project_files}
    values: dict[str, Any] = {}
    origins: dict[str, str] = {}
    placeholders: dict[str, str] = {}
    # What we exported from the file must not outrank the file's next version.
    outside = {name: value for name, value in os.environ.items() if _exported.get(name) != value}
    for place, variables in ((".env", in_file), *projects.items(), ("the environment", outside)):
        given = {name.upper(): value for name, value in variables.items()}
        for name, field in VARIABLES.items():
            value = _tidy(given.get(name, ""))
            if field.endswith("_key") and _PLACEHOLDER.fullmatch(value):
                placeholders[name] = field
            elif value:
                values[field], origins[field] = value, f"{name} in {place}"
    for field, value in values.items():
        if "\ufffd" in value:
            raise UsageError(f"{origins[field]} holds unreadable characters. Save the file as UTF-8.")
    values["placeholders"] = [name for name, field in placeholders.items() if field not in values]
    only_ours = VARIABLES.keys() - _GOOGLE_CLOUD.keys()
    foreign = [(name, value) for name, value in in_file.items() if value and name.upper() not in only_ours]
    of_projects = [pair for variables in projects.values() for pair in variables.items()]
    values["foreign"] = dict(foreign + of_projects)
    values["foreign_secrets"] = _secrets_in((*in_file.items(), *of_projects, *os.environ.items()))
    return values | {"origins": origins}


def _read(path: Path) -> dict[str, str]:
    variables = parse_env(read_env_bytes(path))
    _refuse_misspellings(variables)
    return variables


def _read_project_file(path: Path) -> dict[str, str]:
    try:
        return _read(path)
    except UsageError as error:
        raise UsageError(re.sub(r"(?<!\S)\.env\b", lambda _: str(path), str(error))) from None


def _tidy(value: str) -> str:
    """Without what comes along when a value is pasted, or passed on by Docker or `cmd`."""
    value = value.strip().strip("\u200b\ufeff")
    return value[1:-1].strip() if len(value) > 1 and value[0] + value[-1] in _QUOTES else value


def _secrets_in(variables: tuple[tuple[str, str], ...]) -> list[str]:
    values = {_tidy(value) for name, value in variables if name.endswith(_SECRET_ENDINGS)}
    return [value for value in secrets_among(values) if not _PLACEHOLDER.fullmatch(value)]


def _refuse_misspellings(in_file: dict[str, str]) -> None:
    for name in in_file:
        if name.startswith(_PREFIX) and name not in VARIABLES:
            names = [known.removeprefix(_PREFIX) for known in VARIABLES]
            for near in get_close_matches(name.removeprefix(_PREFIX), names, n=1, cutoff=0.8):
                meant = near if near in VARIABLES else _PREFIX + near
                raise UsageError(f"{name} in .env is not a setting. Did you mean {meant}?")


def _explain(origin: str, why: str) -> str:
    why = why.removeprefix("Value error, ").replace("Input should", "it should", 1)
    return f"{origin} is wrong: {why}."

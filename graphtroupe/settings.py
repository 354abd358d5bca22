"""Settings, from the environment or `.env` in the working folder."""

from pathlib import Path
from typing import Literal

from platformdirs import user_data_path
from pydantic import AliasChoices, Field, PositiveFloat, PositiveInt, SecretStr
from pydantic_settings import BaseSettings, SettingsConfigDict


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix="GRAPHTROUPE_", env_file=".env", env_ignore_empty=True, extra="ignore", frozen=True
    )

    model: str | None = None
    fallback_model: str | None = None
    google_api_key: SecretStr | None = Field(
        None, validation_alias=AliasChoices("GOOGLE_API_KEY", "GEMINI_API_KEY")
    )
    google_base_url: str | None = Field(None, validation_alias="GOOGLE_GEMINI_BASE_URL")
    openai_api_key: SecretStr | None = Field(None, validation_alias="OPENAI_API_KEY")
    openai_base_url: str | None = Field(None, validation_alias="OPENAI_BASE_URL")

    home: Path = Field(default_factory=lambda: user_data_path("graphtroupe", appauthor=False))
    database_url: SecretStr | None = None

    max_model_calls: PositiveInt = 100
    max_tool_rounds: PositiveInt = 10
    max_transfers: PositiveInt = 8
    max_concurrent_calls: PositiveInt = 16
    requests_per_minute: PositiveInt | None = None
    model_timeout: PositiveFloat = 120
    tool_timeout: PositiveFloat = 60
    context_tokens: PositiveInt | None = None

    search: Literal["duckduckgo", "google"] = "duckduckgo"
    weather_url: str | None = None
    allow_private_urls: bool = False

    def secrets(self) -> list[str]:
        """Values that must never be stored or shown."""
        held = (self.google_api_key, self.openai_api_key, self.database_url)
        return [secret.get_secret_value() for secret in held if secret]


def load_settings() -> Settings:
    """The current settings. Raises `UsageError`, naming the variable, when one is wrong."""
    return Settings()

"""Google's own client, for the Developer API or Vertex AI, as the settings say."""

import os
from pathlib import Path
from typing import Any

import google.auth
from google.auth.exceptions import GoogleAuthError
from google.genai import Client
from google.genai.types import HttpOptions

from graphtroupe.errors import UsageError
from graphtroupe.settings import Settings, export_foreign

_SCOPES = ["https://www.googleapis.com/auth/cloud-platform"]


def google_client(settings: Settings, pasted: str | None, **options: Any) -> Client:
    """`pasted` is the run's own key, which comes before all else. `options` are those of `HttpOptions`."""
    key = pasted or (settings.google_api_key and settings.google_api_key.get_secret_value()) or None
    if not settings.vertex:
        http = HttpOptions(base_url=settings.google_base_url, api_version="v1beta", **options)
        return Client(vertexai=False, api_key=key, http_options=http)
    project, location = settings.vertex_project, settings.vertex_location or "global"
    # As in ADK, a key that is left over from the Developer API gives way to a project's credentials.
    if key and (pasted or not (settings.google_credentials or (project and _gcloud_file().exists()))):
        http = HttpOptions(base_url=settings.vertex_base_url or settings.google_base_url, **options)
        place: dict[str, Any] = {"project": project, "location": location} if project else {}
        return Client(vertexai=True, api_key=key, http_options=http, **place)
    credentials, own_project = _credentials(settings)
    if not (project := project or own_project):
        raise UsageError(
            "Vertex AI needs GOOGLE_CLOUD_PROJECT, since your Google credentials name no project."
        )
    http = HttpOptions(base_url=settings.vertex_base_url, **options)
    return Client(
        vertexai=True, credentials=credentials, project=project, location=location, http_options=http
    )


def _credentials(settings: Settings) -> tuple[Any, str | None]:
    export_foreign(settings)  # Google's library reads the environment alone.
    try:
        return google.auth.default(scopes=_SCOPES)
    except (GoogleAuthError, OSError, ValueError, AttributeError) as error:
        if settings.google_credentials:
            reason = error.args[0] if isinstance(error, GoogleAuthError) else type(error).__name__
            raise UsageError(
                f"GOOGLE_APPLICATION_CREDENTIALS must be the full path of a credentials file: {reason}"
            ) from None
        raise UsageError(
            "Vertex AI needs credentials. Run `gcloud auth application-default login`, or set "
            "GOOGLE_APPLICATION_CREDENTIALS or GOOGLE_API_KEY. GOOGLE_GENAI_USE_VERTEXAI=false turns it off."
        ) from None


def _gcloud_file() -> Path:
    """Where `gcloud auth application-default login` writes."""
    settings = os.environ.get("APPDATA", "") if os.name == "nt" else os.path.expanduser("~/.config")
    folder = os.environ.get("CLOUDSDK_CONFIG") or Path(settings, "gcloud")
    return Path(folder, "application_default_credentials.json")

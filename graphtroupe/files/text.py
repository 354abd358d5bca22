"""The text in a file."""

from graphtroupe.errors import UsageError
from graphtroupe.files.file import File


def check(file: File) -> None:
    """Refuse, by name, a file that cannot be attached. A binary file of an unknown kind passes."""
    if not file.data:
        raise UsageError(f"Cannot use {file.name}: it is empty. Save the file again.")


def extract_text(file: File) -> str:
    """The file's text. Raises `UsageError`, by name, if it has none that can be read."""
    try:
        return file.data.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise UsageError(f"Cannot read {file.name} as text: it is a binary file.") from None

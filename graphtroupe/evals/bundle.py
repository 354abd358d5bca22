"""A case file with its attachments, away from any folder: as it is uploaded or downloaded."""

import io
import os
import tempfile
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path

from graphtroupe.common.reading import MB
from graphtroupe.declare.graphs import Graph
from graphtroupe.errors import UsageError
from graphtroupe.evals.cases import Case
from graphtroupe.evals.loading import check_names, load_cases

_MAX_BYTES, _MAX_FILES = 200 * MB, 1000
_ENDINGS = ((".yaml", ".yml"), (".evalset.json", ".test.json"), (".json",), ("",))


def zipped(files: Mapping[str, bytes]) -> bytes:
    with zipfile.ZipFile(held := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return held.getvalue()


def load_bundle(files: Mapping[str, bytes], graph: Graph) -> tuple[str, list[Case]]:
    """The name of the case file among `files`, or in their zip, and its cases. Raises `UsageError`."""
    with tempfile.TemporaryDirectory(prefix="graphtroupe-") as made:
        folder = Path(made).resolve()
        for name, data in files.items():
            _unpack(name, data, folder)
        path = _case_file(folder)
        (folder / ".git").touch()  # The search for an ADK eval set's criteria ends here.
        try:
            check_names(cases := load_cases(path, within=folder), graph)
        except UsageError as error:
            raise UsageError(str(error).replace(f"{folder}{os.sep}", "")) from None
    return path.name, cases


def _unpack(name: str, data: bytes, folder: Path) -> None:
    try:
        if name.lower().endswith(".zip") and "/" not in name:
            with zipfile.ZipFile(io.BytesIO(data)) as archive:
                held = archive.infolist()
                if len(held) > _MAX_FILES or sum(one.file_size for one in held) > _MAX_BYTES:
                    raise ValueError(f"it holds more than {_MAX_FILES} files or {_MAX_BYTES // MB} MB")
                archive.extractall(folder)
        elif (path := (folder / name).resolve()).is_relative_to(folder):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(data)
    except (OSError, ValueError, RuntimeError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise UsageError(f"Cannot use {name}: {getattr(error, 'strerror', None) or error}.") from None


def _case_file(folder: Path) -> Path:
    """The outermost one, since an attachment may be YAML or JSON too."""
    files = [path for path in folder.rglob("[!.]*") if path.is_file()]
    depth = min((len(path.parts) for path in files), default=0)
    for endings in _ENDINGS:
        found = sorted(p for p in files if len(p.parts) == depth and p.name.lower().endswith(endings))
        if len(found) > 1:
            raise UsageError(
                f"Both {found[0].name} and {found[1].name} may hold the cases. Give one of them."
            )
        if found:
            return found[0]
    raise UsageError("There is no case file. Give a YAML file or an ADK eval set.")

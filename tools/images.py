"""Images that a model names, and the text in them."""

import hashlib
import io
import ipaddress
import socket
import time
from collections.abc import Sequence
from concurrent.futures import wait
from typing import TYPE_CHECKING

from langchain_core.tools import ToolException

from graphtroupe.attachments import MAX_BYTES, Attachment, load_attachment
from graphtroupe.custom import lookup
from graphtroupe.errors import UsageError
from graphtroupe.files import ocr
from graphtroupe.runtime.threads import submit
from graphtroupe.settings import load_settings
from tools._service import REQUEST_SECONDS, describe, shorten

if TYPE_CHECKING:
    import httpx

_DOWNLOAD_SECONDS = 15.0
_MAX_REDIRECTS = 5
_NAT64 = ipaddress.ip_network("64:ff9b::/96")
# No compression, so that the size limit holds for what we keep in memory.
_HEADERS = {"Accept": "image/*", "Accept-Encoding": "identity", "User-Agent": "graphtroupe"}


def load_image(reference: str, attachments: Sequence[Attachment]) -> Attachment:
    """The attachment of that name, or the image at a public http(s) URL. Raises `ToolException`."""
    wanted = reference.strip().strip("\"'`<>")
    name = wanted.removeprefix("attachment:").removeprefix("//").strip()
    last_first = attachments[::-1]
    matches = [one for exact in (reference, name) for one in last_first if one.name == exact]
    matches += [one for one in last_first if one.name.casefold() == name.casefold()]
    try:
        if matches:
            return load_attachment(matches[0])  # One that came through plain `invoke` was never checked.
        if wanted.lower().startswith(("http://", "https://")):
            return lookup(f"the image at {wanted}", Attachment, lambda: _fetch(wanted))
    except UsageError as error:
        raise ToolException(str(error)) from None
    names = ", ".join(f'"{one.name}"' for one in attachments)
    raise ToolException(
        f'"{shorten(reference, 100)}" is neither an attachment nor an http(s) URL. '
        + (f"The attachments are: {names}." if names else "Attach an image, or give its URL.")
    )


def read_text(attachment: Attachment) -> str:
    """The text in the image, line by line; empty if it has none. Raises `ToolException`."""
    digest = hashlib.sha256(attachment.data).hexdigest()[:16]
    return lookup(f"the text in the image sha256:{digest}", str, lambda: _recognise(attachment))


def _fetch(url: str) -> Attachment:
    try:
        return load_attachment(_download(url))
    except UsageError as error:
        raise ToolException(str(error)) from None


def _recognise(attachment: Attachment) -> str:
    from PIL import Image

    try:
        image = Image.open(io.BytesIO(load_attachment(attachment).data)).convert("RGB")
    except UsageError as error:
        raise ToolException(str(error)) from None
    try:
        return "\n".join(text for text, _, _ in ocr.read_boxes(image))
    except ImportError as error:
        raise ToolException(
            f"OCR is not installed ({describe(error)}). {ocr.INSTALL}"
            " If that adds nothing, this platform has no wheel for it; use a model with vision instead."
        ) from None
    except Exception as error:
        raise ToolException(f"OCR failed on {attachment.name} ({describe(error)}).") from error


def _download(url: str) -> tuple[str, bytes]:
    import httpx

    deadline = time.monotonic() + _DOWNLOAD_SECONDS
    # On a worker, because neither a name look-up nor a trickle of headers can be timed out.
    future = submit(_follow, url, load_settings().allow_private_urls, deadline)
    wait([future], _DOWNLOAD_SECONDS)
    try:
        return future.result(0)
    except (TimeoutError, httpx.TimeoutException):
        cause = "it took too long. Attach the image instead"
    except socket.gaierror:
        cause = "its host was not found. Check the URL and the network"
    except (httpx.HTTPError, httpx.InvalidURL, OSError, ValueError) as error:
        cause = describe(error).rstrip(".")
    raise ToolException(f"Cannot download {shorten(url, 100)}: {cause}.")


def _follow(start: str, allow_private: bool, deadline: float) -> tuple[str, bytes]:
    import httpx

    url = httpx.URL(start)
    for _ in range(_MAX_REDIRECTS + 1):
        if url.scheme not in ("http", "https") or not url.host:
            raise ValueError("it does not lead to an http(s) address")
        addresses = _resolve(url, allow_private)
        # No proxy, which would look the name up again; a new client, so each host's certificate is checked.
        transport = httpx.HTTPTransport()
        with httpx.Client(transport=transport, trust_env=False, timeout=REQUEST_SECONDS) as client:
            response = _open(client, url, addresses, deadline)
            if not response.has_redirect_location:
                name = shorten(url.path.rpartition("/")[2], 100)
                return name, _body(response, deadline)
            url = url.join(response.headers["Location"])
    raise ValueError(f"it redirects more than {_MAX_REDIRECTS} times")


def _resolve(url: "httpx.URL", allow_private: bool) -> list[str]:
    found = socket.getaddrinfo(url.raw_host.decode("ascii"), None, type=socket.SOCK_STREAM)
    addresses = list(dict.fromkeys(str(entry[4][0]) for entry in found))
    if not allow_private and not all(map(_is_public, addresses)):
        raise ValueError(
            f"{shorten(url.host, 50)} is a private address. "
            "Attach the image, or set GRAPHTROUPE_ALLOW_PRIVATE_URLS=true"
        )
    return addresses


def _is_public(text: str) -> bool:
    address = ipaddress.ip_address(text)
    if isinstance(address, ipaddress.IPv6Address):
        if address.ipv4_mapped or address in _NAT64:
            address = ipaddress.IPv4Address(address.packed[-4:])
        elif address.is_site_local or address.sixtofour or address.teredo:
            return False
    return address.is_global and not (address.is_multicast or address.is_reserved)


def _open(
    client: "httpx.Client", url: "httpx.URL", addresses: list[str], deadline: float
) -> "httpx.Response":
    """Connect to the very addresses that were checked: a second look-up could give others."""
    import httpx

    request = client.build_request(
        "GET",
        url.copy_with(host=addresses[0]),
        headers={**_HEADERS, "Host": url.netloc.decode("ascii")},
        extensions={"sni_hostname": url.raw_host.decode("ascii")},
    )
    try:
        return client.send(request, stream=True)
    except (httpx.ConnectError, httpx.ConnectTimeout):
        if len(addresses) == 1 or time.monotonic() > deadline:
            raise
        return _open(client, url, addresses[1:], deadline)


def _body(response: "httpx.Response", deadline: float) -> bytes:
    if not response.is_success:
        raise ValueError(f"the server answered HTTP {response.status_code}. Check the URL")
    announced = int(response.headers.get("Content-Length", 0))
    data = bytearray()
    chunks = response.iter_raw()
    while max(announced, len(data)) <= MAX_BYTES:
        if time.monotonic() > deadline:
            raise TimeoutError
        if (chunk := next(chunks, None)) is None:
            return bytes(data)
        data += chunk
    raise ValueError(f"it is larger than {MAX_BYTES // 2**20} MB. Use a smaller image")

"""A stand-in for Gemini on loopback. It prints its port, and counts calls and request bytes.

An agent that has a search tool calls it once. Every other reply is text, so a reviewer never approves.
"""

import asyncio
import json
import socket
from typing import Any

from aiohttp import web

from benchmarks.compare.workloads import MODEL, prose

_PIECE_CHARS = 100


class Gemini:
    def __init__(self) -> None:
        self.latency = 0.0
        self.replies = self.calls = self.bytes = 0

    async def reset(self, request: web.Request) -> web.Response:
        """Give the counts since the last reset, and set the latency from now on."""
        counts = {"calls": self.calls, "bytes": self.bytes}
        self.calls = self.bytes = 0
        self.latency = float(request.query["latency"])
        return web.json_response(counts)

    async def generate(self, request: web.Request) -> web.StreamResponse:
        body = await request.read()
        self.replies, self.calls, self.bytes = self.replies + 1, self.calls + 1, self.bytes + len(body)
        part = _part(json.loads(body), self.replies)
        await asyncio.sleep(self.latency)
        if not request.path.endswith("streamGenerateContent"):
            return web.json_response(_reply(part, len(body), last=True))
        text = part.get("text", "")
        pieces = [{"text": text[at : at + _PIECE_CHARS]} for at in range(0, len(text), _PIECE_CHARS)]
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(request)
        for number, piece in enumerate(pieces or [part], 1):
            event = _reply(piece, len(body), last=number >= len(pieces))
            await response.write(f"data: {json.dumps(event)}\r\n\r\n".encode())
        return response


def _part(request: dict[str, Any], number: int) -> dict[str, Any]:
    tools = [each["name"] for tool in request.get("tools", ()) for each in tool["functionDeclarations"]]
    searches = [name for name in tools if name.endswith("search")]
    if searches and not any("functionResponse" in part for part in request["contents"][-1]["parts"]):
        call = {"id": f"call-{number}", "name": searches[0], "args": {"query": "Orion electric bicycle"}}
        return {"functionCall": call, "thoughtSignature": "c2lnbmF0dXJl"}
    return {"text": prose(number)}


def _reply(part: dict[str, Any], request_bytes: int, *, last: bool) -> dict[str, Any]:
    candidate = {"content": {"role": "model", "parts": [part]}, **({"finishReason": "STOP"} if last else {})}
    asked, said = request_bytes // 4, len(json.dumps(part)) // 4
    usage = {"promptTokenCount": asked, "candidatesTokenCount": said, "totalTokenCount": asked + said}
    return {"candidates": [candidate], "usageMetadata": usage, "modelVersion": MODEL}


def main() -> None:
    gemini, app = Gemini(), web.Application(client_max_size=2**26)
    app.add_routes([web.post("/reset", gemini.reset), web.post("/{version}/models/{call}", gemini.generate)])
    listener = socket.create_server(("127.0.0.1", 0), backlog=1024)
    print(listener.getsockname()[1], flush=True)
    web.run_app(app, sock=listener, backlog=1024, print=None, access_log=None)


if __name__ == "__main__":
    main()

"""llama.cpp's server inside this process, and the client that talks to it."""

import atexit
import json
import math
import os
import secrets
import struct
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import httpx

from graphtroupe.errors import ModelError, UsageError
from graphtroupe.models.faults import ContextOverflow

_CONTEXT_TOKENS = 8192
_PROMPT_CACHE_MIB = 1024  # Holds the prompts of agents that wait their turn.
_MAX_THREADS = 8  # Memory bandwidth is the limit beyond this.
_SPINS = "3000"
_ODDS = 40
_SMOLLM3 = b"general.architecture" + struct.pack("<IQ", 8, 7) + b"smollm3"  # A string, and its length.

Chat = list[dict[str, Any]]
Watch = Callable[[str], object]


@dataclass
class Completion:
    text: str = ""
    thoughts: str = ""
    calls: dict[int, dict[str, str]] = field(default_factory=dict)
    """The `name` and JSON `arguments` of each native tool call."""
    finish: str = "stop"
    odds: dict[str, float] = field(default_factory=dict)
    """The likeliest first tokens, when `logprobs` were asked for."""
    input_tokens: int = 0
    cached_tokens: int = 0
    output_tokens: int = 0

    def add(self, chunk: dict[str, Any]) -> str:
        """Take in one streamed chunk, and return its text."""
        if timings := chunk.get("timings"):
            self.cached_tokens = timings["cache_n"]
            self.input_tokens = timings["cache_n"] + timings["prompt_n"]
            self.output_tokens = timings["predicted_n"]
        if not chunk.get("choices"):
            return ""
        choice = chunk["choices"][0]
        self.finish = choice.get("finish_reason") or self.finish
        for token in (choice.get("logprobs") or {}).get("content", [])[:1]:
            self.odds = self.odds or {top["token"]: math.exp(top["logprob"]) for top in token["top_logprobs"]}
        for part in choice["delta"].get("tool_calls", []):
            call = self.calls.setdefault(part["index"], {"name": "", "arguments": ""})
            for key in call:
                call[key] += part["function"].get(key, "")
        self.thoughts += choice["delta"].get("reasoning_content") or ""
        piece: str = choice["delta"].get("content") or ""
        if not self.text:  # llama.cpp hands back the line break that follows a template's empty thought.
            piece = piece.lstrip("\n")
        self.text += piece
        return piece


class Client:
    """Over HTTP, because closing the connection is what stops a generation. Thread-safe."""

    smollm3 = False

    def __init__(self, address: str, key: str) -> None:
        self.address = address
        self._closing = False
        self._busy = threading.Lock()
        self._http = httpx.Client(
            base_url=address,
            headers={"Authorization": f"Bearer {key}"},
            timeout=None,
            trust_env=False,  # A proxy must never see these requests.
            verify=False,  # Plain HTTP on loopback: loading certificates would only cost time.
            limits=httpx.Limits(max_connections=None, max_keepalive_connections=0),
        )

    def properties(self) -> Any:
        return self._json("GET", "/props")

    def tokenize(self, text: str) -> list[int | None]:
        """None stands for a token that holds a part of a character, which no grammar can force."""
        asked = {"content": text, "parse_special": False, "with_pieces": True}
        tokens = self._json("POST", "/tokenize", asked)["tokens"]
        return [token["id"] if isinstance(token["piece"], str) else None for token in tokens]

    def likelihood(self, prompt: str, tokens: list[int], watch: Watch) -> tuple[float, Completion]:
        """The log-probability of `tokens` after `prompt`. A grammar makes the model write just those."""
        grammar = "root ::= " + " ".join(f"<[{token}]>" for token in tokens)
        options = {"grammar": grammar, "n_predict": len(tokens), "n_probs": 1, "temperature": 0}
        with self._turn(watch):
            result = self._json("POST", "/completion", {"prompt": prompt, **options})
        counts = Completion()
        counts.add({"timings": result["timings"]})
        return sum(token["logprob"] for token in result.get("completion_probabilities", [])), counts

    def opening(self, chat: Chat, watch: Watch, **options: Any) -> Completion:
        """The odds of a reply's first token. A chat request does not give them when it has tools."""
        prompt = self._json("POST", "/apply-template", {"messages": chat, **options})["prompt"]
        asked = {"prompt": prompt, "n_predict": 1, "n_probs": _ODDS, "temperature": 0}
        with self._turn(watch):
            result = self._json("POST", "/completion", asked)
        completion = Completion()
        completion.add({"timings": result["timings"]})
        for token in result["completion_probabilities"][0]["top_logprobs"]:
            completion.odds[token["token"]] = math.exp(token["logprob"])
        return completion

    def complete(self, chat: Chat, watch: Watch, **options: Any) -> Completion:
        """Stream one reply. `watch` gets each piece, empty ones too; it may raise, or return True to stop."""
        body = {"messages": chat, "stream": True, "timings_per_token": True, "return_progress": True}
        completion = Completion()
        with self._turn(watch), self._request("POST", "/v1/chat/completions", body | options) as response:
            for line in _lines(response):
                if self._closing:
                    raise SystemExit
                if line.startswith(b"data: {"):
                    chunk = json.loads(line.removeprefix(b"data: "))
                    if "error" in chunk:
                        raise _refusal(chunk)
                    if watch(completion.add(chunk)):
                        completion.finish = "length"
                        break
        return completion

    @contextmanager
    def _turn(self, watch: Watch) -> Iterator[None]:
        """Requests queue here and not in the server, where they could not be called off."""
        while not self._busy.acquire(timeout=0.2):
            watch("")
        try:
            watch("")
            yield
        finally:
            self._busy.release()

    def _json(self, method: str, path: str, body: Any = None) -> Any:
        with self._request(method, path, body) as response:
            return json.loads(response.read())

    @contextmanager
    def _request(self, method: str, path: str, body: Any = None) -> Iterator[httpx.Response]:
        try:
            with self._http.stream(method, path, json=body) as response:
                if response.is_error:
                    raise _refusal(json.loads(response.read()))
                yield response
        except httpx.HTTPError as error:
            raise ModelError(f"The embedded model stopped answering ({error}). Start again.") from error


def _lines(response: httpx.Response) -> Iterator[bytes]:
    """Not `iter_lines`, which also splits at Unicode line separators inside the JSON."""
    rest = b""
    for data in response.iter_bytes():
        *lines, rest = (rest + data).split(b"\n")
        yield from lines


def _refusal(body: dict[str, Any]) -> ModelError:
    error = body["error"]
    if error.get("type") == "exceed_context_size_error":
        return ContextOverflow(
            f"The request has {error['n_prompt_tokens']} tokens, and the embedded model's context holds "
            f"{error['n_ctx']}. Shorten it, or set GRAPHTROUPE_MODEL to a larger model."
        )
    return ModelError(f"The embedded model refused the request: {' '.join(error['message'].split())[:300]}")


def threads() -> int:
    """One per physical core that this process may use, within a container's quota."""
    import psutil

    cores = [psutil.cpu_count(logical=False) or os.cpu_count() or 1, _MAX_THREADS]
    if hasattr(os, "sched_getaffinity"):
        cores.append(len(os.sched_getaffinity(0)))
    try:
        quota, period = Path("/sys/fs/cgroup/cpu.max").read_text().split()
        cores.append(int(quota) // int(period))
    except (OSError, ValueError):
        pass  # No quota.
    return max(1, min(cores))


def _is_smollm3(file: Path) -> bool:
    with file.open("rb") as model:
        return _SMOLLM3 in model.read(4096)  # It comes first. `gguf` would take seconds to read it all.


class Server(Client):
    def __init__(self, file: Path, context_tokens: int) -> None:
        # OpenMP's threads spin while they wait for each other, which starves the very thread they wait
        # for as soon as another program wants a core. OpenMP reads this once, when it is loaded.
        os.environ.setdefault("GOMP_SPINCOUNT", _SPINS)
        import xllamacpp

        key = secrets.token_urlsafe(32)
        params = xllamacpp.CommonParams()
        params.model.path = str(file)
        params.hostnames, params.port, params.api_keys = ["127.0.0.1"], 0, [key]
        params.ui = params.endpoint_slots = params.warmup = False
        params.verbosity = -1
        params.n_ctx, params.n_parallel, params.cache_ram_mib = context_tokens, 1, _PROMPT_CACHE_MIB
        params.n_batch = params.n_ubatch = 128  # A stop takes effect between batches.
        self.smollm3 = _is_smollm3(file)
        if self.smollm3:  # Here and not in the converter, so that a ready-made GGUF gets it too.
            params.chat_template = Path(__file__).with_name("smollm3.jinja").read_text(encoding="utf-8")
        params.enable_reasoning = 0
        params.default_template_kwargs = {"enable_thinking": "false"}
        for cpu in (params.cpuparams, params.cpuparams_batch):
            cpu.n_threads, cpu.poll = threads(), 0
        self._server = xllamacpp.Server(params)
        super().__init__(self._server.listening_address, key)
        atexit.register(self._close)

    def _close(self) -> None:
        """End the open request, then the server's threads: one that still computed would crash the exit."""
        self._closing = True
        self._busy.acquire(timeout=30)
        del self._server


_servers: dict[Path, Server] = {}
_starting = threading.Lock()


def serve(file: Path, context_tokens: int | None) -> Server:
    """The one server for `file`, under whatever name it was asked for."""
    with _starting:
        key = file.resolve()
        if key not in _servers:
            try:
                _servers[key] = Server(file, context_tokens or _CONTEXT_TOKENS)
            except RuntimeError as error:
                raise UsageError(
                    f"Cannot load {file}: it is not a whole GGUF model that llama.cpp knows, or memory is "
                    "short. Delete it and fetch it again, or choose another model."
                ) from error
        return _servers[key]

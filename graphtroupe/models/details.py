"""What a reply holds beside its text and calls, read the same way for every provider."""

import json
from typing import Any

from langchain_core.messages import AIMessage

RECORDED = "recorded_details"  # In a replayed reply's metadata, since a recording keeps no content blocks.

_MEDIA = ("image", "audio", "video", "file")
_LONGEST_RESULT = 4000  # Characters. A fetched page would otherwise be stored whole with every event.

Json = dict[str, Any]


def details(reply: AIMessage) -> Json:
    """Fields of `ModelFinished`. Those that are empty are left out."""
    facts = reply.response_metadata
    if RECORDED in facts:
        return dict(facts[RECORDED])
    usage: Any = reply.usage_metadata or {}
    read, written = usage.get("input_token_details") or {}, usage.get("output_token_details") or {}
    blocks = _blocks(reply)
    grounding = facts.get("grounding_metadata") or {}
    found = {
        "model": facts.get("model_name"),
        "cached_tokens": _count(read, "cache_read"),
        "cache_write_tokens": _count(read, "cache_creation", "_input_tokens"),
        "reasoning_tokens": _count(written, "reasoning"),
        "thoughts": _thoughts(reply, blocks),
        "sources": _sources(reply, blocks, grounding),
        "provider_tools": _provider_tools(reply, blocks, grounding),
        "media": _media(reply, blocks),
    }
    return {name: value for name, value in found.items() if value}


def _blocks(reply: AIMessage) -> list[Any]:
    """LangChain's standard blocks. Most replies are plain text, and need no translating."""
    if all(isinstance(block, str) or _is_plain(block) for block in _listed(reply.content)):
        return []
    # Gemini's searches are standard already, and its translator would drop them.
    standard = [block for block in reply.content if isinstance(block, dict) and _is_search(block)]
    rest = reply.model_copy(update={"content": [block for block in reply.content if block not in standard]})
    return [*standard, *rest.content_blocks]


def _is_search(block: Json) -> bool:
    return block.get("type") in ("server_tool_call", "server_tool_result")


def _listed(content: Any) -> list[Any]:
    return content if isinstance(content, list) else []


def _is_plain(block: Json) -> bool:
    return block.get("type") == "text" and not (block.get("annotations") or block.get("citations"))


def _count(counts: Json, *endings: str) -> int:
    """LangChain puts a service tier or a cache's lifetime before the name."""
    return sum(count or 0 for name, count in counts.items() if name.endswith(endings))


def _thoughts(reply: AIMessage, blocks: list[Json]) -> str:
    beside = reply.additional_kwargs
    for name in ("reasoning_content", "reasoning"):
        if isinstance(beside.get(name), str) and beside[name]:
            return str(beside[name])
    parts = [part.get("text") or part.get("summary") for part in _listed(beside.get("reasoning_details"))]
    parts += [block.get("reasoning") for block in blocks if block["type"] == "reasoning"]
    # Mistral and open models write a thought as a list of pieces, which LangChain does not translate.
    raw = [block for block in _listed(reply.content) if isinstance(block, dict)]
    listed = [_listed(block.get("thinking")) for block in raw]
    listed += [
        _listed(b.get("content")) for b in raw if b.get("type") == "reasoning" and not b.get("summary")
    ]
    parts.append("".join(piece.get("text", "") for pieces in listed for piece in pieces))
    return "\n\n".join(part for part in parts if part and isinstance(part, str))


def _sources(reply: AIMessage, blocks: list[Json], grounding: Json) -> list[dict[str, str]]:
    pages = [note for block in blocks for note in block.get("annotations") or ()]
    pages += [note.get("url_citation") for note in _listed(reply.additional_kwargs.get("annotations"))]
    pages += [page for chunk in grounding.get("grounding_chunks") or () for page in chunk.values()]
    titles: dict[str, str] = {}
    for page in pages:
        if isinstance(page, dict) and (url := page.get("url") or page.get("uri")):
            titles.setdefault(url, page.get("title") or url)
    return [{"title": title, "url": url} for url, title in titles.items()]


def _provider_tools(reply: AIMessage, blocks: list[Json], grounding: Json) -> list[Json]:
    used: list[Json] = []
    by_id = {}
    for block in blocks:
        if block["type"] in ("server_tool_call", "server_tool_call_chunk"):
            used.append({"name": block.get("name") or "", "args": block.get("args") or {}, "result": ""})
            by_id[block.get("id")] = used[-1]
        elif block["type"] == "server_tool_result" and used:
            # Gemini's results of code name no call, and follow their own.
            by_id.get(block.get("tool_call_id"), used[-1])["result"] = _result(block.get("output"))
    for tool in {
        it.get("index"): it for it in _listed(reply.additional_kwargs.get("executed_tools"))
    }.values():
        args = {"arguments": tool.get("arguments")}  # Groq lists a tool as it starts, and again as it ends.
        used.append({"name": tool.get("type"), "args": args, "result": _result(tool.get("output"))})
    queries = grounding.get("web_search_queries")
    if queries and not any("search" in tool["name"] for tool in used):
        used.append({"name": "google_search", "args": {"queries": queries}, "result": ""})
    return used


def _result(output: Any) -> str:
    text = output or ""
    if not isinstance(text, str):
        text = json.dumps(_readable(output), ensure_ascii=False, default=str)
    left_out = len(text) - _LONGEST_RESULT
    return f"{text[:_LONGEST_RESULT]}… [{left_out} more characters]" if left_out > 0 else text


def _readable(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _readable(part) for name, part in value.items() if part and "encrypted" not in name}
    return [_readable(part) for part in value] if isinstance(value, list) else value


def _media(reply: AIMessage, blocks: list[Json]) -> list[str]:
    kinds = [block["type"] for block in blocks if block["type"] in _MEDIA]
    kinds += ["image" for _ in _listed(reply.additional_kwargs.get("images"))]
    return [*kinds, "audio"] if reply.additional_kwargs.get("audio") and "audio" not in kinds else kinds

"""Runs one turn of a sample project on ADK and on our graph, with the same replies, and compares them.

The replies are made up on ADK's run: each agent calls each of its tools once, transfers to an agent
that has not yet spoken if there is one, and otherwise answers. Our run is given them as its script.
"""

import json
import re
from collections import defaultdict
from dataclasses import asdict

from google.adk.cli.utils.agent_loader import AgentLoader
from google.adk.models import BaseLlm
from google.genai import types
from pydantic import TypeAdapter

from graphtroupe.adk.places import tree_of
from graphtroupe.testing import call
from tests.adk import differential
from tests.adk.differential import TRANSFER, Case, Turn
from ui.targets import load_target

_ENDS_THE_AGENT = ("exit_loop", "set_model_response", "finish_task")
_USAGE = types.GenerateContentResponseUsageMetadata(prompt_token_count=1, candidates_token_count=1)
_VARIES = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:[\d.]+|\b\d{10}\.\d+|adk_workspace_\w+|(In|Out)put=\d+")
"""Times, the name of a temporary folder, and counts of tokens."""


def check(sandbox, hints):
    """What keeps the project from running on ADK, and what differs on our graph."""
    run, problem = sandbox(on_adk, hints)
    if problem:
        return problem, "There is nothing to compare with."
    theirs, script = run
    ours, problem = sandbox(on_graphtroupe, hints, script)
    try:
        return None, problem or differential.assert_same([_steady(theirs)], [_steady(ours)])
    except AssertionError as error:
        return None, str(error)


def _steady(value):
    if isinstance(value, Turn):
        return Turn(**_steady(asdict(value)))
    if isinstance(value, dict):
        return {key: _steady(part) for key, part in value.items()}
    if isinstance(value, list):
        return list(map(_steady, value))
    return "…" if _VARIES.fullmatch(str(value)) else _VARIES.sub("…", value) if type(value) is str else value


def _case(project, script, hints):
    return Case(lambda: project, script, (hints.get("say", "Hello."),), ordered=not hints.get("parallel"))


def on_adk(folder, hints):
    with differential.no_google():
        project = AgentLoader(str(folder.parent)).load_agent(folder.name)
    script = defaultdict(list)

    class Improvising(differential.ScriptedLlm):
        async def generate_content_async(self, llm_request, stream=False):
            agent = llm_request.config.labels["adk_agent_name"]
            script[agent].append(reply := _next_reply(agent, llm_request.config, script, hints))
            self.script.add(agent, reply)
            async for response in super().generate_content_async(llm_request):
                yield response.model_copy(update={"usage_metadata": _USAGE})

    # A model object, such as a `LiteLlm`, would call its provider. By its name it gets the script.
    for place in tree_of(project).walk():
        if isinstance(getattr(place.node, "model", None), BaseLlm):
            place.node.model = place.node.model.model
    (turn,) = differential.on_adk(_case(project, {}, hints), Improvising)
    if turn.status == "failed":
        raise RuntimeError(turn.error)
    return turn, dict(script)


def on_graphtroupe(folder, hints, script):
    with differential.no_google():
        project = load_target(str(folder)).adk
    return differential.on_graphtroupe(_case(project, script, hints))[0]


def _next_reply(agent, config, script, hints):
    values = hints.get("values", {})
    tools = {f.name: f for tool in config.tools or () for f in tool.function_declarations or ()}
    called = {getattr(reply, "name", None) for reply in script[agent]} | set(hints.get("unused", ()))
    for name in sorted(tools, key=lambda name: (name in _ENDS_THE_AGENT, name == TRANSFER)):
        schema = _json_schema(tools[name].parameters_json_schema or tools[name].parameters)
        if name == TRANSFER:
            for target in schema["properties"]["agent_name"]["enum"]:
                if call(name, agent_name=target) not in script[agent] and not script.get(target):
                    return call(name, agent_name=target)
        elif name not in called or name in _ENDS_THE_AGENT:
            return call(name, **_example(schema, schema, values))
    if schema := _json_schema(config.response_json_schema or config.response_schema):
        return json.dumps(_example(schema, schema, values))
    return values.get(agent, f"Reply {len(script[agent]) + 1} of {agent}.")


def _json_schema(schema):
    if isinstance(schema, types.Schema):
        return schema.json_schema.model_dump(mode="json", by_alias=True, exclude_none=True)
    return schema or {} if schema is None or isinstance(schema, dict) else TypeAdapter(schema).json_schema()


def _example(schema, root, values):
    """A value that fits the schema. `values` has those of the fields for which any value will not do."""
    if "$ref" in schema:
        return _example(root["$defs"][schema["$ref"].rpartition("/")[2]], root, values)
    if "anyOf" in schema:
        return _example(schema["anyOf"][0], root, values)
    if "enum" in schema:
        return schema["enum"][0]
    kind = schema.get("type", "object")
    if kind == "array":
        return [_example(schema.get("items", {}), root, values)]
    if kind == "object":
        return {
            name: values[name] if name in values else _example(field, root, values)
            for name, field in schema.get("properties", {}).items()
            if name in values or name in schema.get("required", ())
        }
    return {"integer": 3, "number": 2.5, "boolean": True}.get(str(kind), "London")

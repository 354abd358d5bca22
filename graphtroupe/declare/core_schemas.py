"""Reads and rewrites Pydantic's core schemas, so that a user's validators run once and no more."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from pydantic import EncodedBytes, EncodedStr, Json
from pydantic_core import SchemaValidator, core_schema

from graphtroupe.declare.exact import assemble

Node = dict[str, Any]

_OBJECTS = ("model", "dataclass")
_WRAPPERS = ("function-before", "function-after", "function-wrap")
_BOUNDS = ("gt", "ge", "lt", "le", "multiple_of", "min_length", "max_length", "pattern")
_NOT_SCHEMAS = (
    "metadata",
    "default",
    "expected",
    "members",
    "config",
    "serialization",
    "custom_error_context",
)


def nodes(schema: Any, *, into_objects: bool = True) -> Iterator[Node]:
    if _is_node(schema):
        if not into_objects and _own_class(schema):
            return
        yield schema
        schema = [part for name, part in schema.items() if name not in _NOT_SCHEMAS]
    if isinstance(schema, dict | list | tuple):
        for part in schema.values() if isinstance(schema, dict) else schema:
            yield from nodes(part, into_objects=into_objects)


def user_code(node: Node) -> Any:
    """What a node runs to validate, unless that is Pydantic's own and safe to run twice."""
    if node["type"] == "json":
        return Json
    if node["type"] in _OBJECTS:
        return node["cls"] if node.get("post_init") or node.get("custom_init") else None
    if node["type"] not in (*_WRAPPERS, "function-plain"):
        return None
    function = node["function"]["function"]
    return None if _is_pydantics(function) and not _is_encoding(function) else function


def is_reshaped(node: Node) -> bool:
    """Whether only the user's code knows the form in which the node's value is dumped."""
    serializer = node.get("serialization", {}).get("function")
    if serializer is not None and (not _is_pydantics(serializer) or _is_encoding(serializer)):
        return True
    return node["type"] == "function-plain" and user_code(node) is not None


def trusting_instances(schema: Any) -> SchemaValidator:
    """Takes an instance as it is. Pydantic would run its class's model validators on it again."""

    def change(node: Node) -> Any:
        kind = _own_class(node)
        if kind is None or node["type"] in _OBJECTS:
            return node
        return core_schema.no_info_wrap_validator_function(
            lambda value, validate: value if isinstance(value, kind) else validate(value),
            {name: part for name, part in node.items() if name != "ref"},
            ref=node["ref"],
        )

    return SchemaValidator(_rewritten(schema, change))


def without_validators(schema: Any, *, check_only: bool) -> SchemaValidator:
    """Reads a value's fields by name or by the alias that they are dumped under, and runs no user's code.

    With `check_only` it makes no objects, and lets pass whatever a serializer may have reshaped or left out.
    """

    def change(node: Node) -> Any:
        kind, ref = node["type"], {"ref": node["ref"]} if "ref" in node else {}
        if check_only and is_reshaped(node):
            return {"type": "any", **ref}
        if kind in (*_WRAPPERS, "json") and user_code(node):
            return {"type": "chain", "steps": [node.get("schema", {"type": "any"})], **ref}
        if kind in _OBJECTS:
            make = (lambda value: value) if check_only else partial(_made, node)
            return core_schema.no_info_after_validator_function(make, node["schema"], **ref)
        if kind in ("model-fields", "dataclass-args", "typed-dict"):
            return _fields(node, check_only) | ref
        if kind == "tagged-union":  # Its tag may be dumped under an alias, or found by a user's function.
            return {"type": "union", "choices": list(node["choices"].values()), **ref}
        return {name: part for name, part in node.items() if name != "now_op"}

    return SchemaValidator(_rewritten(schema, change))


def without_input_bounds(schema: Any) -> Any:
    """Drops the constraints that hold only until a user's validator has changed the value."""

    def unbounded(node: Node) -> Node:
        return {name: part for name, part in node.items() if name not in _BOUNDS}

    def change(node: Node) -> Any:
        if node["type"] in ("function-after", "function-wrap", *_OBJECTS) and user_code(node):
            return _rewritten(node, unbounded)
        return node

    return _rewritten(schema, change)


def _made(node: Node, value: Any) -> Any:
    return assemble(node["cls"], {"root": value} if node.get("root_model") else value)


def _fields(node: Node, check_only: bool) -> Node:
    declared = node["fields"]
    fields = {}
    for name, field in declared.items() if isinstance(declared, dict) else ((f["name"], f) for f in declared):
        may_be_left_out = field.get("serialization_exclude") or field.get("serialization_exclude_if")
        optional = (
            field["schema"]["type"] == "default" or field.get("init_only") or field.get("init") is False
        )
        fields[name] = core_schema.typed_dict_field(
            field["schema"],
            required=field.get("required", True) and not optional and not (check_only and may_be_left_out),
            validation_alias=[[field.get("serialization_alias", name)], [name]],
        )
    # `assemble` keeps a model's other fields only if it allows them.
    keeps_others = node["type"] == "model-fields" or node.get("extra_behavior") == "allow"
    return dict(core_schema.typed_dict_schema(fields, extra_behavior="allow" if keeps_others else "ignore"))


def _rewritten(schema: Any, change: Callable[[Node], Any]) -> Any:
    if _is_node(schema):
        return change(
            {n: part if n in _NOT_SCHEMAS else _rewritten(part, change) for n, part in schema.items()}
        )
    if isinstance(schema, dict):
        return {name: _rewritten(part, change) for name, part in schema.items()}
    return (
        type(schema)(_rewritten(part, change) for part in schema) if type(schema) in (list, tuple) else schema
    )


def _own_class(node: Node) -> type | None:
    """The class of a model or dataclass, or of the model validators around one, which carry its `ref`."""
    inner = node
    while inner["type"] in _WRAPPERS and "ref" in node and (inner is node or "ref" not in inner):
        inner = inner["schema"]
    return inner["cls"] if inner["type"] in _OBJECTS and (inner is node or "ref" not in inner) else None


def _is_node(part: Any) -> bool:
    return isinstance(part, dict) and isinstance(part.get("type"), str)


def _is_encoding(function: Any) -> bool:
    return isinstance(getattr(function, "__self__", None), EncodedStr | EncodedBytes)


def _is_pydantics(function: Any) -> bool:
    function = function.func if isinstance(function, partial) else function
    module = getattr(function, "__module__", None) or ""
    # The wrappers of version 1's validators stand for a user's function.
    return module.partition(".")[0] == "pydantic" and "_v1" not in module

"""What a hand-written graph in a `Step` reads and writes."""

from typing import Any, get_type_hints

from langgraph.graph import StateGraph
from langgraph.graph.state import CompiledStateGraph

Graph = CompiledStateGraph[Any, Any, Any, Any]


def as_graph(value: Any) -> Graph | None:
    if isinstance(value, StateGraph):
        return value.compile()
    return value if isinstance(value, CompiledStateGraph) else None


def input_names(graph: Graph) -> dict[str, bool]:
    """Each field of the graph's input, and whether it must be given.

    Without an input schema of its own, any field may be the graph's working state.
    """
    schema = graph.builder.input_schema
    own = schema is not graph.builder.state_schema
    required = {name for name, field in getattr(schema, "model_fields", {}).items() if field.is_required()}
    required |= set(getattr(schema, "__required_keys__", ()))
    return {name: own and name in required for name in graph.builder.schemas[schema]}


def output_types(graph: Graph) -> dict[str, Any]:
    return get_type_hints(graph.builder.output_schema)

"""The same agents on ADK, on hand-written LangGraph and on graphtroupe. See docs/benchmarks.md."""

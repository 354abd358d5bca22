"""Runs a project that was written for Google's ADK as a LangGraph graph. It needs the `adk` extra."""

from graphtroupe.adk.layout import from_adk

__all__ = ["from_adk"]

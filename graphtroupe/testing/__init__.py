"""Test agents without a provider: script the model's replies, or replay a recorded run."""

from graphtroupe.testing.record import recording
from graphtroupe.testing.replay import ReplayError, replaying
from graphtroupe.testing.scripted import ScriptedModel, ScriptError, call

__all__ = ["ReplayError", "ScriptError", "ScriptedModel", "call", "recording", "replaying"]

"""How a checked tree becomes a `StateGraph`."""

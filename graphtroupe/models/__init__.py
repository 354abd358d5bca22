"""How a model is chosen and called."""

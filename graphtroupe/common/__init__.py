"""Small helpers that any layer may import. They know nothing of blocks, models or sessions."""

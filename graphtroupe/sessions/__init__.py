"""How a conversation is kept."""

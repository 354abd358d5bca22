"""How a tree of blocks is checked: its shape first, then the flow of its keys."""

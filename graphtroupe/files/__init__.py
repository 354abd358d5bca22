"""Files that go into a conversation and come out of it."""

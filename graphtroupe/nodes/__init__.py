"""What each node of a built graph does when it runs."""

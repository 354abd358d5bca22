"""Whether an unfinished turn can go on with a graph that may have been edited since."""

"""Runs cases against a graph and scores them. `graphtroupe eval` is the way in."""

"""Diagrams and safe HTML, for the console and for notebooks. Nothing here needs a network."""

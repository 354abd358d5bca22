"""Serves graphs through Aegra. `launch` starts it, and `hooks` is what it calls."""

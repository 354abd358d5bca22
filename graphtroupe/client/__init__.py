"""The front ends' side of a server: a backend and a session that run nothing themselves."""

"""The front ends' side of a server: a connection, and a session that runs nothing itself."""

"""What a running node can reach: the run, its budget, its listener and worker threads."""

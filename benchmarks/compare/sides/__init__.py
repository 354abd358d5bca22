"""One module for each framework. Each has a `Team(workload, folder)` that stores its steps in SQLite."""

"""Where conversations are kept: one SQLite file, or Postgres."""

"""Random statements, answered by Grebe and by DuckDB."""

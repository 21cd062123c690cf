"""The public functions, a file per group."""

"""This package does the work of `runs.paths` that needs torch."""

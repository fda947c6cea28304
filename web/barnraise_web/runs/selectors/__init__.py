"""This package answers questions about runs, and writes nothing to the database."""

"""This package reads tables. One module reads each format, and `shapes` turns rows into records."""

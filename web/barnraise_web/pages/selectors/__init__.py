"""Reads that only pages need. Each takes a fixed number of queries."""

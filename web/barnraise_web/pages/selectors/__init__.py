"""This package reads the data that only pages need. Each read takes a fixed number of queries."""

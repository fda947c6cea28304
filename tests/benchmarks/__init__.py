"""`make bench-NAME` runs the module NAME here. Each has a tiny twin among the tests."""

"""The parts of `make bench-load`."""

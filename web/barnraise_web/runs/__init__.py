"""Runs, with their rounds, leases, updates and versions."""

"""Doing a lease, and screening, merging and evaluating what comes of it."""

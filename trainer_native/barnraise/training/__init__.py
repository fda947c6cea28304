"""This package does a lease, and screens, merges and evaluates what comes of it."""

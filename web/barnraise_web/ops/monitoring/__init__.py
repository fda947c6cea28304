"""This package shows the operator how the site is doing, by health checks, metrics and logs."""

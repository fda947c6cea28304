"""This package configures the site from environment variables, which docs/operators.md lists."""

"""This package holds the command that makes the site accept a new secret key."""

"""Retention, caps on storage and traffic, and backups."""

"""Backing a site up into a folder, and restoring it from one."""

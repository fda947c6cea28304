"""This package backs a site up into a folder, and restores it from one."""

"""This package helps the operator to keep a site running.

Its subpackages limit storage and traffic, take and restore backups, monitor the site, and serve the
agent's installer.
"""

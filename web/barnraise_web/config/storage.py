"""Settings for where blobs are."""

STORAGE_ORIGIN = ""
"""From where browsers fetch blobs, if not from the site."""

"""Projects and the files that their owners upload."""

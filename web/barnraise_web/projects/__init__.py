"""Projects, their people, and their room on the disk."""

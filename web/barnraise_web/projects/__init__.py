"""This package looks after projects: their people, their files and their room on the disk."""

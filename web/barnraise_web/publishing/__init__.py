"""A checkpoint as others get it: its files, its card and its manifest."""

"""This package keeps track of who is in which team: volunteers, and machines that tokens enrol."""

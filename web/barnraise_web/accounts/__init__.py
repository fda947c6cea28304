"""This package knows who is who: people, their teams, their tokens and their devices."""

"""People, their tokens and their devices."""

"""What a person takes with them, and deleting their account."""

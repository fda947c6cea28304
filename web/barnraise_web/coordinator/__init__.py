"""The coordinator decides which run and what work a device gets, and takes that work back."""

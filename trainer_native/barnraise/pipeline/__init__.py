"""A model split among devices: training it as a crew, and serving it as a chain."""

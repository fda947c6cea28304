"""A model split among devices: training it as a pipeline, and serving it as a chain."""

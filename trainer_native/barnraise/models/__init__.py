"""This package makes a `transformers` model, its weights and its published folder from a config.

The config must be an allowed one.
"""

"""From an allowed config to a `transformers` model, its weights, and its published folder."""

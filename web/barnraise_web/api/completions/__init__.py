"""Served models, behind the routes and shapes that OpenAI's clients expect."""

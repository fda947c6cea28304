"""This package offers served models through the routes and shapes that OpenAI's clients expect."""

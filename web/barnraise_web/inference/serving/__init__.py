"""Volunteers' devices answering prompts with a published model, and being paid for it."""

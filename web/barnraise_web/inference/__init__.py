"""Volunteers' devices answer prompts here, with a served model or a tree of experts."""

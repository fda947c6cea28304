"""This package has volunteers' devices answer prompts with a served model, and pays them for it."""

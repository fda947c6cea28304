"""This package has volunteers' devices answer prompts, with a served model or a tree of experts."""

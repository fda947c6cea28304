"""This package writes the files that people take away: models, metrics and account records."""

"""This package checks volunteers' work, through audits, verdicts, appeals and challenges."""

"""Audits, verdicts, appeals and challenges."""

"""This package holds the filters and tags that the pages' templates use."""

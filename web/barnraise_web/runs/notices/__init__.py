"""This package tells a project what happens to its runs, by mail and by webhook."""

"""This package gets a project's files onto the site, and finds out what they hold."""

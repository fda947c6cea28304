"""A project's files: getting them onto the site, and what they hold."""

"""This package is the Barnraise site, which runs on Django, Channels and Celery.

The site hosts projects, coordinates their runs, and serves the pages and the API.
"""

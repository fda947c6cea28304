"""The Barnraise site: Django, Channels and Celery."""

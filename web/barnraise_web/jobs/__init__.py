"""The Celery tasks, and the only part of the site that imports torch."""

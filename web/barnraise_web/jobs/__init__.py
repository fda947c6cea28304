"""This package does the site's background work, as Celery tasks.

It is the only part of the site that imports torch.
"""

"""This package keeps the site's storage and traffic within the operator's limits.

It drops old history, deletes the blobs that no row names, and holds runs to their caps.
"""

"""This package holds the views, which connect requests to services, selectors and templates.

The views are only thin adapters.
"""

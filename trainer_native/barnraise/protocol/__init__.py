"""This package defines what the site, agents and scripts say to each other.

It depends on pydantic alone.
"""

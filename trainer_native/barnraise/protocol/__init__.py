"""This package defines what the site, agents and scripts say to each other.

It depends only on pydantic, on webencodings to name encodings, and on cryptography for signatures.
"""

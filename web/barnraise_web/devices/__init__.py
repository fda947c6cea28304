"""This package supports volunteers' devices in what they need beside the work itself.

It keeps agents' reports, settings and unfinished uploads, introduces peers to each other, and
offers graphs to browsers' tabs.
"""

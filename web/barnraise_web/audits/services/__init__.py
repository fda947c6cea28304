"""This package makes the changes that audits call for.

Each service locks a run, asks `barnraise.coordination` what to do, and writes the result.
"""

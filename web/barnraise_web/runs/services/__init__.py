"""This package makes the changes to runs.

Each service locks the run, asks `barnraise.coordination` what to do, and writes the result.
"""

"""The agent is the program that lends a machine to a site.

Its supervisor never imports torch. `child.py` does that, in a separate process.
"""

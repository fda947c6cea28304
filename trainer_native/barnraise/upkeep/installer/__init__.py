"""The agent's wheel installs itself with these modules, which use only the standard library.

Nothing else is there until the install is done.
"""

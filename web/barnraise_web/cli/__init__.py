"""This package provides the commands that serve, manage, back up, restore and demo a site.

The commands join `barnraise` by an entry point, and importing them is cheap.
"""

"""This package deletes runs, projects and accounts, with what other packages keep of them.

It also removes guests that have been taken over or have left.
"""

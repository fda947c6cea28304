"""This package keeps trees of experts, and finds each prompt's way down a tree.

A tree is a base with the fine-tunes that others attach to it.
"""

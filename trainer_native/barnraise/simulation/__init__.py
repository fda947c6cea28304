"""This package runs virtual devices on a virtual clock.

They use the real coordination, training and codecs.
"""

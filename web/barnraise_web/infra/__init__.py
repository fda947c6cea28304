"""This package provides the machinery that the domain apps share.

It stores blobs in a folder or a bucket, runs jobs, sends events, limits requests, and ties the
database to its secret key, which a management command can change.
"""

"""Blobs, jobs, events and limits: the machinery under the domain apps."""

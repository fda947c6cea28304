"""Placing devices in a split model's stages, and giving pipelines their leases."""

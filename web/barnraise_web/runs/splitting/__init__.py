"""This package places devices in a split model's stages, and gives pipelines their leases."""

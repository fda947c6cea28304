"""Placing devices in a split model's stages, and giving crews their leases."""

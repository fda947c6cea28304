"""These modules keep a device within what its volunteer allows."""

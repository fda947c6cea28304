"""These modules carry all that passes between a device and the site or its peers."""

"""These are the operator's tools: retention, caps, backups, monitoring and the installer."""

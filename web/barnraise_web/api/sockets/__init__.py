"""WebSockets: one for each device, and one for each open page."""

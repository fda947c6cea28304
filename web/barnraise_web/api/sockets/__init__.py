"""This package serves the WebSockets: one for each device, and one for each open page."""

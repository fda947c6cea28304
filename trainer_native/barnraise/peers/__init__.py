"""This package links devices and carries their traffic. All of it runs on one event loop."""

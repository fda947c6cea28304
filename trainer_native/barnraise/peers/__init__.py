"""Links between devices, and what goes over them. All of it runs on one event loop."""

"""These modules install, update, check and remove the agent, and run it as a service."""

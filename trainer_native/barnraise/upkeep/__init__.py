"""Installing, updating, checking and removing the agent, and running it as a service."""

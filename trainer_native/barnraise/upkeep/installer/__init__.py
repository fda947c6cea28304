"""The agent's wheel installs itself. Until it has, there is only the standard library."""

"""What the site, agents and scripts say to each other. Depends on pydantic alone."""

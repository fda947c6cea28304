"""The site hands out its own agent, so a volunteer always gets one that matches it."""

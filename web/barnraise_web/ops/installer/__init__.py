"""This package hands out the site's own agent, so a volunteer always gets one that matches."""

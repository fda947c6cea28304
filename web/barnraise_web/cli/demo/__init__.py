"""This package shows a whole run on one machine, through the real site, API and agents."""

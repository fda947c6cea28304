"""The graphs that browsers run, and what pages offer of them."""

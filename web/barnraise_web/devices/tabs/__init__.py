"""This package orders the graphs that browsers run, and works out what pages offer a browser."""

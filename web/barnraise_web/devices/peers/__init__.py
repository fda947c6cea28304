"""This package helps devices to link: it introduces them, and knows which has which blob."""

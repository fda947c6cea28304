"""This package turns people's files into the rows that a lease reads. It never imports torch."""

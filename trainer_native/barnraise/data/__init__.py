"""From people's files to the rows that a lease reads. Nothing here imports torch."""

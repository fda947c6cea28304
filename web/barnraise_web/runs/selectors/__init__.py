"""Reading runs. Nothing here writes."""

"""Several GPUs or machines as one device. Rank 0 leads, and the others are its members."""

"""A group makes several GPUs or machines one device. Rank 0 leads, and the others are members."""

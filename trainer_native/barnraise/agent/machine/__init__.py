"""These modules find out what the machine has, and what its owner is doing with it.

Nothing here imports torch.
"""

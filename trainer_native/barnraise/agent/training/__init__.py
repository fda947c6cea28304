"""These modules run in the training process, so unlike the supervisor they may import torch."""

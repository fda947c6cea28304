"""This package splits a model among devices, to train it as a pipeline or serve it as a chain."""

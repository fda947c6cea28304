"""This package exports a run's model as ONNX graphs, which a browser can run.

The model is still defined by `transformers`.
"""

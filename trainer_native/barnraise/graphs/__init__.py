"""A run's model as ONNX graphs, which a browser can run. `transformers` still defines it."""

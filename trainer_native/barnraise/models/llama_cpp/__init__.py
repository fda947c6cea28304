"""This package converts a published folder to llama.cpp's GGUF and Ollama's Modelfile."""

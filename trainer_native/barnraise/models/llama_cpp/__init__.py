"""A published folder as a GGUF file for llama.cpp, and a Modelfile for Ollama."""

"""The REST API. Its bodies are the messages of `barnraise.protocol`."""

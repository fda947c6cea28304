"""This package answers the programs that call the site, over HTTP and WebSockets.

It holds the REST API, whose bodies are the messages of `barnraise.protocol`, the sockets of devices
and pages, and the routes that OpenAI's and Hugging Face's clients expect.
"""

"""The program that lends a machine. It never imports torch: `child.py` does, in a process apart."""

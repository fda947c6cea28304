"""`make bench-gpu`: what a real card does with the agent's training process, in five parts."""

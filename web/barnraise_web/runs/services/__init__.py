"""Changing runs. Each service locks the run, asks `barnraise.coordination`, and writes."""

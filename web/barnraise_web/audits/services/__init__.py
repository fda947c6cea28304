"""Each service locks a run, asks `barnraise.coordination`, and writes."""

"""Barnraise trains one model on many volunteers' computers. Scripts use `barnraise.client`."""

"""Barnraise: train one model on many volunteers' computers. Scripts use `barnraise.client`."""

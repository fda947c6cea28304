"""Decisions about runs, as pure functions of state and time. No I/O, clock or torch.

Times are seconds on any one clock. A decision comes with its reason in words, which pages and
agents show as it is.
"""

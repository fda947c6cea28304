"""This package makes the decisions about runs, as pure functions of state and time.

It uses no I/O, no clock and no torch. Times are seconds on any one clock. A decision comes with its
reason in words, which pages and agents show as it is.
"""

"""The engine is the state machine of one run. Events and the time go in, and effects come out.

It does no I/O and has no clock. The site drives it with a database, and the simulator with a
virtual clock. `machine.handle` is the way in, and `barnraise.coordination` has the rules.
"""

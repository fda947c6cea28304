"""This package keeps each run, with its rounds, leases, updates and versions.

Its `models` store runs, `selectors` read them and `services` change them. `splitting` lays a run's
model out over several devices, `paths` trains one model as several runs, and `notices` tells a
project what happens to its runs.
"""

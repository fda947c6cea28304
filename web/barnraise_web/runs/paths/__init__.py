"""This package keeps models of paths.

Such a model is a run, the mixture, and each of its paths is a run of its own. Code elsewhere seldom
needs to know: `Run.root`, `Run.family` and `Run.training_runs` are right for every run.
"""

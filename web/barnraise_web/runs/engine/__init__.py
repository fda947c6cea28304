"""This package loads a run's engine from the database, and writes what the engine decides."""

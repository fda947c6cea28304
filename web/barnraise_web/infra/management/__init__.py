"""This package is where Django finds the management commands of `infra`."""

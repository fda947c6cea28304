"""Settings, chosen by environment variables. docs/operators.md lists them."""

"""This package is the `barnraise` command. Nothing here imports torch or Django until it must."""

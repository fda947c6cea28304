"""This package deletes runs, projects and accounts, with all that other packages keep of them."""

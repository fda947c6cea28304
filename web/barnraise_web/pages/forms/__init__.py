"""This package checks what people type into forms, and shapes it for the services."""

"""Thin adapters from requests to services, selectors and templates."""

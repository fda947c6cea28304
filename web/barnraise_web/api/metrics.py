"""A run's figures as files."""

from django.urls import URLPattern

routes: list[URLPattern] = []

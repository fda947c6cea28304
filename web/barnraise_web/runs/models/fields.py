from enum import StrEnum

from django.db import models


def state_field(first: StrEnum) -> "models.CharField[str, str]":
    choices = [(state.value, state.value) for state in type(first)]
    return models.CharField(max_length=12, choices=choices, default=first.value)

"""This package imitates as much of the Hugging Face hub as its clients need to download a model."""

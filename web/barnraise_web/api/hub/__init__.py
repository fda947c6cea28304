"""As much of the Hugging Face hub's interface as its clients need to download a model."""

"""This package compresses updates and patches. Decoders agree to the bit; encoders need not."""

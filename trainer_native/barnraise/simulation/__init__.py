"""Virtual devices on a virtual clock, around the real coordination, training and codecs."""

"""The default method's settings that cross the network. A lease carries them to the device."""

from barnraise.protocol.work import Codec, Optimiser

# A low first beta suits an optimiser that starts fresh in every lease.
OPTIMISER = Optimiser(beta1=0.5, beta2=0.95, epsilon=1e-8, weight_decay=0.1, gradient_clip=1.0)
UPDATE_CODEC = Codec(name="two_level", bits=2, block=4_096)
PATCH_CODEC = Codec(name="uniform", bits=3, block=64)

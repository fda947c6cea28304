"""Prints the seconds that hivemind's blockwise codec takes to encode a saved tensor, at best."""

import sys
import timeit

import torch
from hivemind.compression import BlockwiseQuantization, CompressionInfo

torch.set_num_threads(1)
values, codec = torch.load(sys.argv[1]), BlockwiseQuantization()
info = CompressionInfo.from_tensor(values)
print(min(timeit.repeat(lambda: codec.compress(values, info), number=1, repeat=9)))

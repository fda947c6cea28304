"""This module tells a lack of memory from other failures.

Most libraries report it only in words.
"""

import re

import torch

_WORDS = re.compile(
    "out of memory"  # CUDA, HIP, MPS and XPU
    "|can't allocate memory|not enough memory|Cannot allocate memory|bad_alloc"  # main memory
    "|_ALLOC(ATION)?_FAILED"  # cuBLAS, cuDNN, cuSOLVER, and AMD's twins of them
    "|when calling `(cu|hip)(blas|solverDn)Create"  # Their handles need room on the card.
    "|_OUT_OF_(DEVICE_MEMORY|HOST_MEMORY|RESOURCES)"  # Intel's runtime
)


def is_out_of_memory(error: BaseException) -> bool:
    if isinstance(error, MemoryError | torch.OutOfMemoryError):
        return True
    return isinstance(error, RuntimeError | OSError) and bool(_WORDS.search(str(error)))

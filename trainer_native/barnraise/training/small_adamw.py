"""This AdamW keeps its moments in 8 bits, for a model that would not otherwise fit its device.

Each block of a moment is stored as a root of its share of the block's peak. Roots spend the codes
where the values are: a second moment spans many orders of magnitude.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

_BLOCK = 256
_SLICE = 4_096 * _BLOCK  # Values that are in float32 at one time.
_LARGEST_CODE = 127


class _Moment:
    def __init__(self, like: Tensor, root: int) -> None:
        blocks, self._root = -(-len(like) // _BLOCK), root
        self._count = len(like)
        self._codes = like.new_zeros((blocks, _BLOCK), dtype=torch.int8)
        self._peaks = like.new_zeros((blocks, 1))

    def read(self) -> Tensor:
        roots = self._codes / _LARGEST_CODE
        values = roots.abs().pow_(self._root).copysign_(roots).mul_(self._peaks)
        return values.view(-1)[: self._count]

    def write(self, values: Tensor, rounding: Callable[[Tensor], Tensor]) -> None:
        blocks = torch.nn.functional.pad(values, (0, -self._count % _BLOCK)).view(-1, _BLOCK)
        self._peaks = blocks.abs().amax(1, keepdim=True)
        roots = (blocks.abs() / self._peaks).nan_to_num_().pow_(1 / self._root)
        self._codes.copy_(rounding(roots * _LARGEST_CODE).copysign_(blocks))


class SmallAdamW(torch.optim.Optimizer):
    def __init__(self, groups: list[dict[str, Any]], **settings: Any) -> None:
        """The settings are those of `torch.optim.AdamW`."""
        super().__init__(groups, settings)
        self._steps = 0
        for group in self.param_groups:
            for parameter in group["params"]:
                slices = parameter.detach().view(-1).split(_SLICE)
                self.state[parameter] = [(_Moment(s, 2), _Moment(s, 4)) for s in slices]

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        self._steps += 1
        for group in self.param_groups:
            for parameter in group["params"]:
                slices = (tensor.view(-1).split(_SLICE) for tensor in (parameter, parameter.grad))
                for weights, gradient, moments in zip(*slices, self.state[parameter], strict=True):
                    self._move(weights, gradient, moments, group)

    def _move(
        self, weights: Tensor, gradient: Tensor, moments: list[_Moment], group: dict[str, Any]
    ) -> None:
        beta1, beta2 = group["betas"]
        first = moments[0].read().lerp_(gradient, 1 - beta1)
        second = moments[1].read().lerp_(gradient.square(), 1 - beta2)
        moments[0].write(first, torch.round)
        # It divides the step, so a small one must not be rounded to nothing.
        moments[1].write(second, lambda codes: torch.maximum(codes.round(), codes.sign()))
        divisor = (second / (1 - beta2**self._steps)).sqrt_().add_(group["eps"])
        weights.mul_(1 - group["lr"] * group["weight_decay"])
        weights.addcdiv_(first, divisor, value=-group["lr"] / (1 - beta1**self._steps))

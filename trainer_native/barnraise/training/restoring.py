"""This module makes any past version whole again."""

from collections.abc import Iterator, Mapping, Sequence

from torch import Tensor

from barnraise.models.weights import Tensors


class Summed(Mapping[str, Tensor]):
    """This mapping gives `base` less the `applied` changes and plus the `undone` ones.

    It works out one tensor at a time. Applying patches gives a version to the bit. Undoing them
    gives it to within rounding.
    """

    def __init__(
        self, base: Tensors, applied: Sequence[Tensors] = (), undone: Sequence[Tensors] = ()
    ) -> None:
        self._base = base
        self._changes = [(change, -1) for change in applied] + [(change, 1) for change in undone]

    def __getitem__(self, name: str) -> Tensor:
        tensor = self._base[name]
        for change, sign in self._changes:
            if name in change:
                tensor = tensor.add(change[name], alpha=sign)
        return tensor

    def __iter__(self) -> Iterator[str]:
        return iter(self._base)

    def __len__(self) -> int:
        return len(self._base)

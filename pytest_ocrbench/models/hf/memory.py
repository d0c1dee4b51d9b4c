"""The keys and values of the rows being decoded, in memory that follows the sum of their lengths.

Rows of like length share a shelf: one tensor for each layer, so that one call can attend to them
all. A row that loops moves to ever larger shelves, and the others don't grow with it.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import groupby

import torch

ALIGNMENT = 16  # of the keys' length; CUDA's fused kernel copies a mask that is not aligned
_SMALLEST = 256
_GROWTH = 1.5  # from one size of shelf to the next, and so the most that padding can cost


@dataclass(eq=False)
class Keys:
    """One row's keys and values. A rejected guess is dropped by writing over it."""

    length: int = 0
    layers: dict[int, torch.Tensor] = field(default_factory=dict)
    """Each as (key or value, head, position, channel). It may be a view of a shelf."""
    capacity: int = _SMALLEST

    def beginning(self, length: int) -> Keys:
        """Return a new row that starts as this one does. It gets its own copy on a shelf."""
        return Keys(length, dict(self.layers))

    def make_room(self, tokens: int) -> None:
        while self.capacity < self.length + tokens:
            self.capacity = aligned(int(self.capacity * _GROWTH))


class Shelf:
    """Rows move in a layer at a time, so the move takes little memory and can fail at any point."""

    def __init__(self, rows: Sequence[Keys]) -> None:
        self.rows, self.capacity = list(rows), rows[0].capacity
        self._layers: dict[int, torch.Tensor] = {}

    def layer(self, number: int) -> torch.Tensor:
        """Return a layer's store, as (key or value, row, head, position, channel)."""
        if number not in self._layers:
            like = self.rows[0].layers[number]
            _, heads, _, channels = like.shape
            store = like.new_zeros(2, len(self.rows), heads, self.capacity, channels)
            for place, row in enumerate(self.rows):
                store[:, place, :, : row.length] = row.layers[number][:, :, : row.length]
                row.layers[number] = store[:, place]
            self._layers[number] = store
        return self._layers[number]


class Memory:
    """Keeps a shelf for as long as the same rows stand on it."""

    def __init__(self) -> None:
        self._shelves: dict[tuple[object, ...], Shelf] = {}

    def shelve(self, rows: Sequence[Keys]) -> list[Shelf]:
        """`rows` are all that are left, in the order of their capacities."""
        earlier, self._shelves = self._shelves, {}
        for capacity, group in groupby(rows, key=lambda row: row.capacity):
            neighbours = list(group)
            name = (capacity, *neighbours)
            self._shelves[name] = earlier.get(name) or Shelf(neighbours)
        return list(self._shelves.values())

    def release(self, row: Keys) -> None:
        self._shelves = {name: shelf for name, shelf in self._shelves.items() if row not in name}
        row.layers.clear()


def aligned(length: int) -> int:
    return -(-length // ALIGNMENT) * ALIGNMENT

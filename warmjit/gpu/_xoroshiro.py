"""Seeds many xoroshiro128+ streams at once.

A step of the generator is linear over the 128 bits of a state, so any number of steps is one bit
matrix. Squaring the matrix doubles the distance, so a million states take twenty products.
"""

from __future__ import annotations

from typing import Any

import numpy as np

#: An array with one state in each row, as two uint64 values. A matrix has the same form: its 128
#: rows are the states that the single bits map to.
_States = np.ndarray[Any, Any]

_MASK = 2**64 - 1


def streams(seed: int, first: int, count: int) -> _States:
    """Return `count` states, of which number `i` is `(first + i) * 2**64` steps after `seed`."""
    jump = _step(np.packbits(np.eye(128, dtype=bool), axis=1, bitorder="little").view("<u8"))
    for _ in range(64):
        jump = _apply(jump, jump)
    states, power = np.full((1, 2), _split_mix(seed), np.uint64), jump
    for bit in range(first.bit_length()):
        states = _apply(power, states) if first >> bit & 1 else states
        power = _apply(power, power)
    while len(states) < count:
        states = np.concatenate([states, _apply(jump, states[: count - len(states)])])
        jump = _apply(jump, jump)
    return states[:count]


def _split_mix(seed: int) -> int:
    """Return SplitMix64's first output for a seed."""
    word = seed + 0x9E3779B97F4A7C15 & _MASK
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        word = (word ^ word >> shift) * factor & _MASK
    return word ^ word >> 31


def _step(states: _States) -> _States:
    """Return each state advanced by one step."""
    first, mixed = states[:, 0], states[:, 0] ^ states[:, 1]
    return np.stack(
        [(first << 55 | first >> 9) ^ mixed ^ mixed << 14, mixed << 36 | mixed >> 28], 1
    )


def _apply(matrix: _States, states: _States) -> _States:
    """Return each state multiplied by a bit matrix."""
    # For each byte of a state, what each of its 256 values contributes.
    rows, tables = matrix.reshape(16, 8, 2), np.zeros((16, 256, 2), np.uint64)
    for bit in range(8):
        tables[:, 1 << bit : 2 << bit] = tables[:, : 1 << bit] ^ rows[:, bit, None]
    result = np.zeros_like(states)
    for table, column in zip(tables, states.view(np.uint8).T, strict=True):
        result ^= table.take(column, axis=0)
    return result

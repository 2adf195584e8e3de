"""The kernels that copy and fill views with gaps. They treat every dtype as unsigned words."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from warmjit._api.decorator import jit
from warmjit._driver.runtime.streams import Stream
from warmjit._driver.runtime.views import DeviceView
from warmjit._program.vocabulary import Intrinsic

_BLOCK = 256
#: `gpu.grid`. This module is a part of that package, and so cannot import names from it.
_grid = Intrinsic("grid")


@jit(target="gpu", device=True)
def _word_index(number: Any, shape: Any, first: Any, steps: Any) -> Any:
    """Return the index in memory of the word that is `number` words into a view."""
    for axis in range(len(shape)):
        first += number % shape[axis] * steps[axis]
        number //= shape[axis]
    return first


@jit(target="gpu")
def _move_words(count: Any, shape: Any, target: Any, source: Any) -> None:
    number: int = _grid(1)
    if number < count:
        word = source[0][_word_index(number, shape, source[1], source[2])]
        target[0][_word_index(number, shape, target[1], target[2])] = word


@jit(target="gpu")
def _fill_words(count: Any, shape: Any, target: Any, words: Any) -> None:
    number: int = _grid(1)
    if number < count:
        target[0][_word_index(number, shape, target[1], target[2])] = words[number % len(words)]


def move(target: DeviceView, source: DeviceView, stream: Stream | None) -> None:
    """Launch a copy between two views of the same shape and dtype, which must not overlap."""
    word = _widest_word(target, source)
    _launch(_move_words, target, word, _as_words(source, word), stream)


def fill(target: DeviceView, item: bytes) -> None:
    """Launch a kernel that sets every item of a view to these bytes."""
    word = _widest_word(target)
    _launch(_fill_words, target, word, tuple(np.frombuffer(item, word)), None)


def _launch(kernel: Any, target: DeviceView, word: Any, source: Any, stream: Stream | None) -> None:
    """Launch one thread for each word of `target`. The words of an item are an extra axis."""
    shape = (target.dtype.itemsize // word.itemsize, *target.shape[::-1])
    count = math.prod(shape)
    kernel[-(-count // _BLOCK), _BLOCK, stream](count, shape, _as_words(target, word), source)


def _widest_word(*arrays: DeviceView) -> np.dtype[Any]:
    """Return the widest unsigned type that divides the arrays' addresses, items and strides."""
    sizes = [n for each in arrays for n in (each.address, each.dtype.itemsize, *each.strides)]
    return np.dtype(f"u{math.gcd(8, *sizes)}")


def _as_words(array: DeviceView, word: np.dtype[Any]) -> tuple[DeviceView, int, tuple[int, ...]]:
    """Return a view as the kernels take it.

    That is a flat array of all the words that it spans, the index of its first word there, and its
    strides in words, from the innermost axis outwards.
    """
    size = word.itemsize
    view = (array.low, ((array.high - array.low) // size,), (size,), word, array.device)
    words = DeviceView(view, array.owner, array.stream, array.writable, array.is_ordered)
    return (
        words,
        (array.address - array.low) // size,
        (1, *(n // size for n in array.strides[::-1])),
    )

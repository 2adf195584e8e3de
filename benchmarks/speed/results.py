"""The results of measurements, and the loop that takes their samples."""

import random
import statistics
from collections.abc import Mapping
from types import MappingProxyType
from typing import NamedTuple


class Row(NamedTuple):
    """One measurement: warmjit's samples, those of its baseline, and the bar between them.

    `ours`, `base` and each of the `peers` have one sample for each round. Peers are only shown, and
    have no bar.
    """

    label: str
    unit: str
    ours: list
    base_name: str
    base: list
    bar: float
    peers: Mapping = MappingProxyType({})
    #: Whether the bar is on the difference, and not on the ratio.
    is_difference: bool = False

    def compare(self, sample, base):
        """Return the ratio of `sample` to `base`, or their difference if the bar is on that."""
        return sample - base if self.is_difference else sample / base

    def summary(self):
        """Return the row as the JSON report stores it, with medians and quartiles."""
        base = statistics.median(self.base)
        value = self.compare(statistics.median(self.ours), base)
        low, _, high = statistics.quantiles(map(self.compare, self.ours, self.base))
        series = {"warmjit": self.ours, self.base_name: self.base, **self.peers}
        return {
            "measure": self.label,
            "unit": self.unit,
            "is_difference": self.is_difference,
            "against": self.base_name,
            "value": value,
            "quartiles": [low, high],
            "bar": self.bar,
            "met": value <= self.bar,
            "peers": {n: self.compare(statistics.median(s), base) for n, s in self.peers.items()},
            "medians": {name: statistics.median(samples) for name, samples in series.items()},
            "samples": series,
        }


class Skipped(NamedTuple):
    """A measurement that this machine cannot take, and the reason."""

    what: str
    why: str


def side_by_side(contenders, rounds):
    """Return the samples of each of `contenders`, which are functions that give one sample.

    Each round runs every contender once, in shuffled order, so that drift affects them all alike.
    An extra first round fills the caches, and is discarded.
    """
    samples, order = {name: [] for name in contenders}, list(contenders)
    shuffle = random.Random(0).shuffle
    for _ in range(rounds + 1):
        shuffle(order)
        for name in order:
            samples[name].append(contenders[name]())
    return {name: values[1:] for name, values in samples.items()}

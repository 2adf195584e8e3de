"""Finds the fastest of some candidates with as few samples as the noise allows.

Each round times every candidate that is still in the race. Candidates are compared only within a
round, because a machine's speed drifts.
"""

from __future__ import annotations

import math
import random
import statistics
import time
from collections.abc import Callable, Sequence

#: A candidate is dropped once it has been this many times slower in each of two rounds or more.
_CLEARLY_SLOWER = 1.5
#: Or once its lost rounds exceed its won ones by this many standard deviations of a fair coin.
_SIGNIFICANCE = 2.8
#: Candidates that lie within this ratio after `_MIN_ROUNDS` count as equally fast.
_TIE, _MIN_ROUNDS = 1.005, 15
#: After `_MIN_ROUNDS`, this share of the budget is the most that is spent on a close race.
_SHARE_FOR_CLOSE_RACE, _MAX_ROUNDS = 0.1, 200


class Race:
    """The samples of some candidates, which are known by their numbers."""

    def __init__(self, candidates: Sequence[int], sample: Callable[[int], float]) -> None:
        self._sample = sample
        self.running = [*candidates]
        #: The seconds that each candidate took in each round, until it was dropped.
        self.samples: dict[int, list[float]] = {each: [] for each in candidates}

    def run(self, budget: float, deadline: float, on_round: Callable[[int], None]) -> None:
        """Sample until the ranking is clear. `on_round` gets the number of candidates left."""
        order, start = random.Random(0), time.perf_counter()
        for rounds in range(1, _MAX_ROUNDS + 1):
            began = time.perf_counter()
            for each in order.sample(self.running, len(self.running)):
                self.samples[each].append(self._sample(each))
            leader = self.ranked()[0]
            self.running = [each for each in self.running if not self._has_lost(each, leader)]
            on_round(len(self.running))
            now = time.perf_counter()
            is_tied = all(self.ratio(each, leader) < _TIE for each in self.running)
            is_long = now - start > budget * _SHARE_FOR_CLOSE_RACE
            is_settled = len(self.running) == 1 or (rounds >= _MIN_ROUNDS and (is_tied or is_long))
            if is_settled or now + (now - began) > deadline:
                return

    def ranked(self) -> list[int]:
        """Return the candidates with the fastest first. Those that were dropped come last."""
        rounds = [*zip(*(self.samples[each] for each in self.running), strict=True)]
        shares = {
            each: statistics.median(
                times[at] / statistics.geometric_mean(times) for times in rounds
            )
            for at, each in enumerate(self.running)
        }
        running = sorted(shares, key=shares.__getitem__)
        dropped = [each for each in self.samples if each not in shares]
        return running + sorted(dropped, key=lambda each: self.ratio(each, running[0]))

    def seconds(self) -> dict[int, float]:
        """Return each candidate's typical time, as it would be at the speed that the leader saw."""
        leader = self.ranked()[0]
        typical = statistics.median(self.samples[leader])
        return {each: typical * max(1.0, self.ratio(each, leader)) for each in self.samples}

    def ratio(self, candidate: int, other: int) -> float:
        """Return the median of a candidate's time over another's, in the rounds that both ran."""
        return statistics.median(self._ratios(candidate, other))

    def _ratios(self, candidate: int, other: int) -> list[float]:
        pairs = zip(self.samples[candidate], self.samples[other], strict=False)
        return [own / others for own, others in pairs]

    def _has_lost(self, candidate: int, leader: int) -> bool:
        ratios = self._ratios(candidate, leader)
        if len(ratios) >= 2 and min(ratios) > _CLEARLY_SLOWER:
            return True
        margin = sum((ratio > 1) - (ratio < 1) for ratio in ratios)
        return margin > _SIGNIFICANCE * math.sqrt(len(ratios))

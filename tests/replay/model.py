"""A replay buffer in plain Python, with no ring, no sum tree and no batchtree function.

A row is a record as `tests.trees.plain` reads it, with a `serial` that no other row has.
"""

import math
from collections import Counter


class Model:
    def __init__(self, blank_info, capacity, envs, cut, missing):
        #: For each key that `info` has ever had, what `missing="fill"` gives a row without it.
        self.blank_info = dict(blank_info)
        self.length = capacity // (envs or 1)
        self.envs, self.cut, self.missing = envs, cut, missing
        #: Oldest first, each a list with a row for every environment.
        self.steps = []
        #: By serial, for the rows held.
        self.priorities = {}
        self.largest_priority = 1.0

    def __len__(self):
        return len(self.priorities)

    def extend(self, steps, blank_info):
        self.blank_info.update(blank_info)
        for step in steps:
            self.steps.append(step)
            self.priorities.update({row["serial"]: self.largest_priority for row in step})
            if len(self.steps) > self.length:
                for row in self.steps.pop(0):
                    del self.priorities[row["serial"]]

    def prioritize(self, serials, priorities):
        new = {}
        for serial, priority in zip(serials, priorities, strict=True):
            if serial in self.priorities and 0 <= priority < math.inf:
                new[serial] = max(priority, new.get(serial, 0))
        self.priorities.update(new)
        self.largest_priority = max([self.largest_priority, *new.values()])

    def completed(self, row):
        """The row with every key of `info`."""
        absent = dict.fromkeys(self.blank_info) if self.missing == "mask" else self.blank_info
        return {**row, "info": {**absent, **row["info"]}}

    def contents(self):
        steps = [[self.completed(row) for row in step] for step in self.steps]
        return steps if self.envs else [row for (row,) in steps]

    def anchors(self, before, after):
        """The time and environment of each row that can be drawn, by its serial."""
        return {
            row["serial"]: (time, env)
            for time in range(before, len(self.steps) - after)
            for env, row in enumerate(self.steps[time])
            if self.priorities[row["serial"]] > 0 and not (self.cut == "final" and row["last"])
        }

    def shares(self, before, after):
        priorities = {serial: self.priorities[serial] for serial in self.anchors(before, after)}
        total = math.fsum(priorities.values())
        return {serial: priority / total for serial, priority in priorities.items()}

    def window(self, time, env, before, after):
        """The rows around an anchor, and which of them are valid."""

        def ends_episode(time):
            return self.cut is not None and self.steps[time][env]["last"]

        first = last = time
        while first > time - before and not ends_episode(first - 1):
            first -= 1
        while last < time + after and not ends_episode(last):
            last += 1
        times = range(time - before, time + after + 1)
        rows = [self.completed(self.steps[min(max(t, first), last)][env]) for t in times]
        return rows, [first <= t <= last for t in times]

    def weights(self, serials, beta):
        weights = [self.priorities[serial] ** -beta for serial in serials]
        largest = max(weights)
        return [weight / largest for weight in weights]


def fit_their_shares(serials, shares):
    """A chi-square test, which about one fair sample in a million fails.

    It is made of single rows, and again of runs of neighbours, by place and by share, where a
    slight bias adds up.
    """
    counts, run = Counter(serials), len(serials) / 12
    by_share = dict(sorted(shares.items(), key=lambda item: item[1]))
    return counts.keys() <= shares.keys() and all(
        _chi_square_passes(counts, *bins) for bins in [(shares, 20), (shares, run), (by_share, run)]
    )


def _chi_square_passes(counts, shares, least_expected):
    total, bins = counts.total(), [[0, 0.0]]
    for serial, share in shares.items():
        if bins[-1][1] >= least_expected:
            bins.append([0, 0.0])
        bins[-1][0] += counts[serial]
        bins[-1][1] += share * total
    if len(bins) > 1 and bins[-1][1] < least_expected:
        seen, expected = bins.pop()
        bins[-1] = [bins[-1][0] + seen, bins[-1][1] + expected]
    freedom = max(len(bins) - 1, 1)
    statistic = sum((seen - expected) ** 2 / expected for seen, expected in bins)
    # Wilson and Hilferty's approximation of the quantile, at five standard deviations.
    variance = 2 / (9 * freedom)
    return statistic < freedom * (1 - variance + 5 * math.sqrt(variance)) ** 3

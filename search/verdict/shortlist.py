"""Choosing a ranking's finalists. One set of pictures can't part close files, so those that may be best draw more.

Like the race, it is replayed from the records, and stops to ask for the first pictures that they lack.
"""

import re
from typing import NamedTuple

import numpy as np

from search.store.records import Record
from search.verdict.rounds import RoundRequest, further_look, judgements_in
from search.verdict.smoothing import belief_from, correlation_within, variance_of_a_look

_SETS_A_FILE = 2  # that the further looks may draw in all


class Shortlist(NamedTuple):
    """The trials by their likely quality, the best first, and the pictures that must be drawn before that holds."""

    trials: list[int]
    lacking: list[RoundRequest]


def shortlist(files: list[Record], final_round: str, finalists: int) -> Shortlist:
    """Looks again at the files that may be the best, until only so many are left or the pictures are spent."""
    if len(files) <= finalists:
        return Shortlist([record.trial for record in files], [])
    first_look = np.array([record.judgements[record.kept_images].qualities for record in files])
    noise, correlation = variance_of_a_look(first_look), _correlation_of_neighbours(files)
    totals, looks = first_look.mean(1), np.ones(len(files))
    sets_left, look = _SETS_A_FILE * len(files), 0
    while True:
        belief, look = belief_from(totals / looks, noise / looks, correlation), look + 1
        in_order = [files[index].trial for index in np.argsort(-belief.means, kind="stable")]
        # Each look takes half of what is left at most, so that the later ones go to fewer files.
        hopeful = [index for index in belief.may_be_the_best() if not files[index].not_judged][: sets_left // 2]
        if len(hopeful) <= finalists:
            return Shortlist(in_order, [])
        requests = [further_look(files[index], final_round, look) for index in hopeful]
        found = [judgements_in(each.record, each.name).get(each.candidates[0].key) for each in requests]
        if None in found:
            return Shortlist(in_order, [each for each, judgement in zip(requests, found, strict=True) if not judgement])
        means = np.array([judgement.quality for judgement in found if judgement])
        ease_of_the_seeds = means.mean() - (totals / looks)[hopeful].mean()
        totals[hopeful] += means - ease_of_the_seeds
        looks[hopeful] += 1
        sets_left -= len(hopeful)


def _correlation_of_neighbours(files: list[Record]) -> np.ndarray:
    """The correlation of each two files. Paths that differ only in their last number are one run's checkpoints."""
    series: dict[tuple[str, str], list[tuple[int, int]]] = {}
    for index, record in enumerate(files):
        if record.source and (parts := re.fullmatch(r"(.*?)(\d+)(\D*)", record.source.path, re.DOTALL)):
            series.setdefault((parts[1], parts[3]), []).append((int(parts[2]), index))
    return correlation_within(([index for _, index in sorted(numbered)] for numbered in series.values()), len(files))

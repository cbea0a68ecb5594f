"""Which files of a ranking reach the final round, on made-up pictures that are each right or wrong."""

import numpy as np
import pytest

from search.store.records import Record, Source
from search.verdict.shortlist import shortlist
from tests.support.records import FINAL
from trainable.config import Recipe
from trainable.messages import Judgement

FILES, FINALISTS = 20, 4
IN_A_SERIES = [f"/run/dog-{100 * number}.safetensors" for number in range(FILES)]
UNRELATED = [f"/run/{letter}.safetensors" for letter in "abcdefghijklmnopqrst"]


def finalists(chances, paths, random):
    """Their places among the files, the places of the best in the first look, and the sets that were drawn."""

    def pictures(place):
        return [Judgement(qualities=random.random(4) < chances[place])]

    files = [
        Record(
            trial=place,
            recipe=Recipe(),
            source=Source(path=path),
            checkpoint_round="first",
            rounds={"first": pictures(place)},
        )
        for place, path in enumerate(paths)
    ]
    at_first = sorted(range(FILES), key=lambda place: (files[place].cost, random.random()))[:FINALISTS]
    while (found := shortlist(files, FINAL, FINALISTS)).lacking:
        for request in found.lacking:
            request.record.rounds[request.name] = pictures(request.record.trial)
    return found.trials[:FINALISTS], at_first, sum(len(file.rounds) for file in files)


def peak(random, width):
    return 0.15 + 0.6 * np.exp(-(((np.arange(FILES) - random.integers(6, 18)) / width) ** 2) / 2)


def test_more_pictures_and_the_neighbours_each_keep_the_best_checkpoint_in_more_often():
    random, kept = np.random.default_rng(0), []
    for _ in range(200):
        chances = peak(random, width=4)
        (in_a_series, at_first, sets), (unrelated, *_) = (
            finalists(chances, paths, random) for paths in (IN_A_SERIES, UNRELATED)
        )
        kept.append([chances.argmax() in places for places in (at_first, unrelated, in_a_series)])
        assert sets <= 3 * FILES
    on_one_look, with_more, with_neighbours = np.mean(kept, axis=0)
    assert on_one_look + 0.1 < with_more < with_neighbours - 0.1


@pytest.mark.parametrize("paths", [IN_A_SERIES, UNRELATED])
def test_one_good_file_among_poor_neighbours_is_still_found(paths):
    random = np.random.default_rng(0)
    runs = (peak(random, width=0.3) for _ in range(60))
    assert np.mean([chances.argmax() in finalists(chances, paths, random)[0] for chances in runs]) >= 0.9


def test_files_that_are_clearly_behind_draw_nothing_more():
    chances = np.array([0] * 17 + [1] * 3)
    places, _, sets = finalists(chances, IN_A_SERIES, np.random.default_rng(0))
    assert {17, 18, 19} <= set(places) and sets == FILES

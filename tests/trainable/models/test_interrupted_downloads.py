"""A download from a stand-in Hub that is cut off at a small file."""

import pytest

from tests.support.plans import plan_of
from tests.trainable.models.test_downloads import NAME, hub  # noqa: F401
from trainable.errors import SweepError

# ruff: noqa: F811


def test_a_cut_in_the_last_tokenizer_is_not_taken_for_a_whole_download(hub, tiny_sweep):
    vocabulary = hub.folder / "tokenizer_2/tokenizer.json"
    vocabulary.write_text(vocabulary.read_text() + "\n")  # the Hub's cache would take the first tokenizer's for it
    [download] = plan_of(tiny_sweep(model=NAME)).downloads
    hub.cut_off = "tokenizer_2/.*"
    with pytest.raises(SweepError, match="stopped downloading at tokenizer_2/"):
        download.fetch()
    hub.cut_off = None
    download.fetch()
    assert not download.missing()

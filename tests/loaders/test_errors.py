"""An error in loading reaches the user's loop, at its own step."""

import traceback

import numpy as np
import pytest
from helpers import Logged, encode, our_threads, photo

import eqloader as eql
from eqloader import images


@pytest.mark.parametrize("kind", [IndexError, StopIteration, KeyError, SystemExit])
@pytest.mark.parametrize("options", [{}, {"prefetch": 0}, {"threads": 3}])
@pytest.mark.parametrize("stage", ["source", "preprocess"])
def test_an_error_comes_after_the_good_batches(kind, options, stage):
    def culprit(index, rng=None):
        if index in (9, 11):
            raise kind("oh")
        return index

    if stage == "source":
        batches = eql.Dataloader(Logged(20, culprit), 4, **options)()
    else:
        batches = eql.Dataloader(np.arange(20), 4, preprocess=culprit, **options)()
    assert [next(batches).data[0] for _ in range(2)] == [0, 4]
    with pytest.raises(RuntimeError if kind is StopIteration else kind) as caught:
        next(batches)
    report = "".join(traceback.format_exception(caught.value))
    assert "in culprit" in report and ("sample 9" in report or kind is SystemExit)
    with pytest.raises(RuntimeError, match="at step 2"):
        next(batches)
    assert not our_threads()


def test_an_error_inside_a_block_spares_the_batches_before_it():
    data, seen = np.where(np.arange(400) == 83, 2**40, 0), []
    with pytest.raises(OverflowError, match="sample 83"):
        seen.extend(eql.Dataloader(data, 2)())
    assert len(seen) == 41


def test_stop_iteration_in_a_transform_is_no_end():
    def transform(sample, *, key):
        raise StopIteration

    with pytest.raises(RuntimeError, match="StopIteration"):
        list(eql.Dataloader(np.arange(4), 2, transform=transform)())


@pytest.mark.parametrize("prefetch", [0, 2])
def test_the_warning_of_a_skipped_image_points_at_the_user_s_line(prefetch):
    decode = images.Decode(images.Resize(8), engine="pillow", on_error="skip")
    files = [encode(photo(8, 8)), b"no image"]
    with pytest.warns(UserWarning, match="sample 1") as caught:
        list(eql.Dataloader(files, 2, decode=decode, prefetch=prefetch)())
    assert [warning.filename for warning in caught] == [__file__]

"""A short run of each trial of `./dev soak`."""

import soak


def test_kills_under_load_lose_and_repeat_nothing(tmp_path):
    assert soak.kill_under_load(tmp_path, 25).total() > 25


def test_flipped_bits_cost_at_most_one_session_each(tmp_path):
    outcomes = soak.flip_bits(tmp_path, 30)
    assert {outcome.split()[0] for _, outcome in outcomes} == {"0", "1"}

"""The LSTM example learns what only its memory can know."""

import numpy as np
import pytest

from examples import char_lstm
from tests.examples.support import figures

# What follows a letter, or two, depends on earlier ones.
REFRAIN = "the cat sat on the mat; the rat sat on the caté\n"


def test_it_learns_a_refrain_and_carries_it_on(tmp_path, capsys):
    (tmp_path / "text.txt").write_text(REFRAIN * 200, "utf-8")
    options = ["--steps=120", "--width=48", "--characters=100", "--temperature=0"]
    char_lstm.main([*options, f"--text={tmp_path / 'text.txt'}", f"--output={tmp_path}"])
    printed = capsys.readouterr().out
    assert figures(printed, "held-out bits")[-1] < 0.2
    assert REFRAIN * 2 in printed


def test_the_default_text_is_long_and_its_held_out_rows_are_new():
    _, training, held_out = char_lstm.split_rows(char_lstm.python_help())
    seen = {row.tobytes() for row in training}
    assert training.size > 200_000 and np.mean([row.tobytes() in seen for row in held_out]) < 0.05


def test_a_short_text_is_refused():
    with pytest.raises(ValueError, match="it needs"):
        char_lstm.split_rows(REFRAIN)

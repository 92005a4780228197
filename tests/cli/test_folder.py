"""The output folder's promises, tested without fitting anything."""

import csv
import io
import json
import threading
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from stanflow.cli.output.folder import Folder, outputs
from stanflow.cli.text import show, to_csv, to_json
from stanflow.errors import StanflowError

NAMES = ("a.csv", "b.json")


def fill(folder, key):
    with folder.claim(NAMES):
        folder.publish({name: folder.draft(name, key + name) for name in NAMES}, key, [key])


def contents(path):
    return {file.name: file.read_text() for file in path.iterdir() if file.is_file()}


@pytest.fixture
def folder(tmp_path):
    folder = Folder(tmp_path / "out")
    fill(folder, "old")
    return folder


def test_only_the_latest_whole_result_is_recalled(folder):
    assert folder.recall(NAMES, "old") == ["old"]
    fill(folder, "new")
    assert (folder.recall(NAMES, "old"), folder.recall(NAMES, "new")) == (None, ["new"])
    (folder.path / "b.json").write_text("new")
    assert folder.recall(NAMES, "new") is None


def test_a_file_that_the_user_edited_is_kept(folder, capsys):
    for edit in ("first", "second"):
        (folder.path / "a.csv").write_text(edit)
        fill(folder, "new")
    assert contents(folder.path) == {
        "a.changed-1.csv": "first",
        "a.changed-2.csv": "second",
        "a.csv": "newa.csv",
        "b.json": "newb.json",
    }
    assert "kept as a.changed-2.csv" in capsys.readouterr().err


def test_a_link_is_not_written_through(folder, tmp_path):
    (tmp_path / "thesis").write_text("mine")
    (folder.path / "a.csv").unlink()
    (folder.path / "a.csv").symlink_to(tmp_path / "thesis")
    fill(folder, "new")
    assert (tmp_path / "thesis").read_text() == "mine"


def test_a_damaged_ledger_vouches_for_nothing(folder):
    (folder.path / ".stanflow" / "ledger.json").write_text('{"files": [1')
    assert folder.recall(NAMES, "old") is None
    with pytest.raises(StanflowError, match="no record of writing it"):
        fill(folder, "new")


def test_an_interrupt_between_two_moves_still_publishes_both(folder, monkeypatch):
    replace, interrupts = Path.replace, [KeyboardInterrupt()]

    def interrupted(path, target):
        if path.name == "b.json" and interrupts:
            raise interrupts.pop()
        return replace(path, target)

    monkeypatch.setattr(Path, "replace", interrupted)
    with pytest.raises(KeyboardInterrupt):
        fill(folder, "new")
    assert folder.recall(NAMES, "new") == ["new"]


def test_half_of_each_run_is_taken_for_neither(folder):
    fill(folder, "new")
    (folder.path / "b.json").write_text("oldb.json")  # as a power cut between moves leaves it
    assert folder.recall(NAMES, "old") is folder.recall(NAMES, "new") is None
    fill(folder, "new")
    assert set(contents(folder.path)) == set(NAMES)


def test_a_failed_command_publishes_nothing(folder):
    before = contents(folder.path)
    with pytest.raises(ZeroDivisionError), outputs(folder.path, *NAMES) as write:
        write("a.csv", "new")
        write("b.json", str(1 / 0))
    assert contents(folder.path) == before
    assert not (folder.path / ".stanflow" / "drafts").exists()


def test_a_target_with_a_suffix_is_one_file(tmp_path):
    with outputs(tmp_path / "mine.json", *NAMES) as write:
        write("a.csv", "a")
        write("b.json", "b")
    assert contents(tmp_path) == {"mine.json": "b"}


def test_csv_cells_that_a_spreadsheet_would_run_stay_text():
    labels = ["=1+1", "+A1", "-A1", "@SUM(1)", "\t=1", " =1", "-3.5", 'a;=1,"b"', "Beyoncé"]
    table = pd.DataFrame({"=head": labels, "x": -1 / 3})
    text = to_csv(table)
    rows = list(csv.reader(io.StringIO(text)))
    assert [row[0] for row in rows] == ["'=head", *(f"'{s}" for s in labels[:6]), *labels[6:]]
    assert rows[1][1] == repr(-1 / 3)
    assert '"a;=1,""b""",-0.3' in text


def test_json_is_strict():
    text = to_json({"a": np.array([1, np.nan]), 2: (np.float32("inf"), np.int64(3), np.True_)})
    assert json.loads(text) == {"a": [1, None], "2": [None, 3, True]}


def test_a_label_cannot_steer_the_terminal(capsys):
    show("[red]a\x1b]0;title\x07\r\nb")
    assert capsys.readouterr().out == "[red]a\\x1b]0;title\\x07\\r\nb\n"


def test_a_second_writer_waits_for_the_first(folder, monkeypatch):
    waiting = threading.Event()
    monkeypatch.setattr("stanflow.cli.output.folder.remark", lambda text: waiting.set())
    second = threading.Thread(target=fill, args=(Folder(folder.path), "second"))
    with folder.claim(NAMES):
        drafts = {name: folder.draft(name, "first") for name in NAMES}
        second.start()
        assert waiting.wait(60)
        folder.publish(drafts, "first")
        assert set(contents(folder.path).values()) == {"first"}
    second.join()
    assert folder.recall(NAMES, "second") == ["second"]

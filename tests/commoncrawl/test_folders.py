import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.commoncrawl import read_folder

from fetchman2 import Record, UsageError
from fetchman2.commoncrawl import JsonLinesFolder


def write(store, numbers, checkpoint=b""):
    store.open()
    with store.exclusive():
        records = [Record(str(n), {"n": n}) for n in numbers]
        return store.write(records, store.prepare(checkpoint)).checkpoint


def test_files_and_directories_are_numbered_as_cmoncrawl_does():
    write(JsonLinesFolder("out", 2, 2), range(5))
    assert {str(p): p.read_text() for p in Path("out").rglob("*.jsonl")} == {
        "out/directory_0/0_file.jsonl": '{"n":0}\n{"n":1}\n',
        "out/directory_0/1_file.jsonl": '{"n":2}\n{"n":3}\n',
        "out/directory_1/0_file.jsonl": '{"n":4}\n',
    }


@settings(max_examples=15)
@given(st.lists(st.tuples(st.integers(1, 4), st.booleans()), max_size=5), st.integers(1, 3))
def test_writes_whose_checkpoint_was_lost_leave_no_repeats(batches, per_file):
    with tempfile.TemporaryDirectory() as folder:
        store, done = JsonLinesFolder(folder, per_file, 3), 0
        checkpoint = write(store, [])
        for size, is_recorded in batches:
            after = write(store, range(done, done + size), checkpoint)
            if is_recorded:
                checkpoint, done = after, done + size
        write(store, range(done, 21), checkpoint)
        assert [line["n"] for line in read_folder(folder)] == list(range(21))


def test_a_new_run_moves_the_earlier_output_aside_and_leaves_other_files():
    write(JsonLinesFolder("out", 1), [1, 2])
    Path("out/notes.txt").touch()
    with pytest.raises(UsageError, match="in the output folder"):
        JsonLinesFolder("out").require_apart_from(["out/1_file.jsonl"])
    write(JsonLinesFolder("out"), [3])
    assert read_folder("out") == [{"n": 3}]
    assert read_folder(next(Path("out").glob("earlier.*"))) == [{"n": 1}, {"n": 2}]
    assert Path("out/notes.txt").exists()


def test_a_file_that_was_taken_away_in_mid_run_is_not_padded():
    checkpoint = write(JsonLinesFolder("out"), [1])
    Path("out/0_file.jsonl").unlink()
    write(JsonLinesFolder("out"), [2], checkpoint)
    assert read_folder("out") == [{"n": 2}]

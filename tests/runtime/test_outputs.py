import errno
import gzip
import os
import shutil
import threading
from pathlib import Path

import pandas as pd
import pytest

from mrjax.errors import InputError
from mrjax.runtime.checkpoints import Checkpoints
from mrjax.runtime.outputs import RECORD, output_file, writing
from mrjax.runtime.released import released_files

RELEASED = Path(__file__).parents[1] / "released"


def write(path, text, kind="run", inputs=()):
    with output_file(path, kind, inputs) as scratch:
        scratch.write_text(text)


def save(folder, kind="run", inputs=(), **files):
    with writing(folder, kind, files, inputs):
        for name, text in files.items():
            write(folder / name, text)


def contents(folder):
    return {file.name: file.read_text() for file in folder.iterdir() if file.name != RECORD}


def test_only_unchanged_files_of_the_same_kind_are_removed_and_never_an_input(tmp_path):
    save(tmp_path, a="old", outdated="old", edited="old", read="old")
    save(tmp_path, "screen", other="old")
    for name in ("edited", "mine"):
        (tmp_path / name).write_text("own")
    save(tmp_path, inputs=[tmp_path / "read"], a="new")
    assert contents(tmp_path) == {"a": "new", "edited": "own", "mine": "own", "other": "old", "read": "old"}
    for name, reason in [
        ("edited", "changed after"),
        ("mine", "no record"),
        ("other", "results of a screen"),
    ]:
        with pytest.raises(InputError, match=reason), writing(tmp_path, "run", [name]):
            pytest.fail("The work began")


@pytest.mark.parametrize("link", [Path.symlink_to, Path.hardlink_to])
def test_an_input_is_known_by_any_path(tmp_path, monkeypatch, link):
    monkeypatch.chdir(tmp_path)
    write("a", "ours")
    link(Path("b"), tmp_path / "a")
    for target, source in [("a", "b"), ("b", "a"), (tmp_path / "a", f"../{tmp_path.name}/a")]:
        with pytest.raises(InputError, match="is an input"):
            write(target, "new", inputs=[source])
    assert contents(tmp_path) == {"a": "ours", "b": "ours"}


def test_a_moved_folder_is_still_ours_and_a_single_file_may_be_a_link_or_empty(tmp_path):
    save(tmp_path / "first", a="old")
    moved = (tmp_path / "first").rename(tmp_path / "second")
    (tmp_path / "link").symlink_to(moved / "a")
    write(tmp_path / "link", "new")
    (moved / "empty").touch()
    write(moved / "empty", "full")
    assert contents(moved) == {"a": "new", "empty": "full"}


def test_a_file_that_the_user_makes_during_the_work_is_kept(tmp_path):
    with pytest.raises(InputError, match="no record"), writing(tmp_path, "run", "ab"):
        save(tmp_path, a="new", b="new")
        assert not (tmp_path / "a").exists()
        (tmp_path / "b").write_text("own")
    assert contents(tmp_path) == {"b": "own"}


@pytest.mark.parametrize("failing", range(6))
def test_an_interruption_at_any_move_leaves_the_old_files(tmp_path, monkeypatch, failing):
    save(tmp_path, a="old", b="old")
    replace, moves = Path.replace, iter(range(99))

    def interrupted(source, target):
        if next(moves) == failing:
            raise KeyboardInterrupt
        return replace(source, target)

    monkeypatch.setattr(Path, "replace", interrupted)
    with pytest.raises(KeyboardInterrupt):
        save(tmp_path, a="new", c="new", d="new")
    assert contents(tmp_path) == {"a": "old", "b": "old"}
    save(tmp_path, a="new")
    assert contents(tmp_path) == {"a": "new"}


def test_a_full_disk_names_the_file_and_leaves_no_folder(tmp_path):
    out = tmp_path / "new/out"
    with pytest.raises(OSError, match=r"out.b could not be written: No space"), writing(out, "run", "ab"):
        write(out / "a", "new")
        with output_file(out / "b", "run"):
            raise OSError(errno.ENOSPC, "Error writing bytes")
    assert not list(tmp_path.iterdir())


def test_two_commands_on_one_folder_do_not_mix(tmp_path):
    errors = []

    def other(kind, name):
        try:
            save(tmp_path, kind, **{name: kind})
        except InputError as error:
            errors.append(str(error))

    with pytest.raises(InputError, match="results of a screen"), writing(tmp_path, "run", "ab"):
        save(tmp_path, a="first", b="first")
        for arguments in [("run", "a"), ("screen", "b")]:
            thread = threading.Thread(target=other, args=arguments)
            thread.start()
            thread.join()
    assert ["Another command" in error for error in errors] == [True]
    assert contents(tmp_path) == {"b": "screen"}


@pytest.mark.parametrize("damage", [lambda data: data[:-9], lambda data: data.replace(b"abc", b"abd")])
def test_a_damaged_checkpoint_is_not_found(tmp_path, damage):
    Checkpoints(tmp_path).add(pd.DataFrame({"key": ["a"], "value": "abc"}))
    (path,) = tmp_path.iterdir()
    assert "a" in Checkpoints(tmp_path)
    path.write_bytes(damage(path.read_bytes()))
    assert "a" not in Checkpoints(tmp_path)


def recognised(folder):
    return dict(released_files(folder, [file.name for file in folder.iterdir()], recorded=()))


@pytest.mark.parametrize("name", ["run", "screen", "study", "cluster", "cate", "single"])
def test_released_files_are_recognised_until_they_are_edited(tmp_path, name):
    folder = shutil.copytree(RELEASED / "0.2.0" / name, tmp_path / name)
    assert recognised(folder).keys() == {file.name for file in folder.iterdir()}
    for file in folder.iterdir():
        original = file.read_bytes()
        edits = [b"my own", original + b"my note\n"]
        if file.suffix == ".tsv":
            edits += [original.replace(b"\n", b"\r\n"), b"note\t" + original.replace(b"\n", b"\nx\t")[:-2]]
        if file.suffix == ".gz":  # As LDSC writes it.
            edits = [gzip.compress(gzip.decompress(original))]
        for edited in edits:
            file.write_bytes(edited)
            assert file.name not in recognised(folder)
        file.write_bytes(original)


def test_a_released_table_needs_its_main_file_and_must_not_be_newer(tmp_path):
    assert recognised(RELEASED / "0.1.0").keys() == {"background.json", "bmi.parquet"}
    folder = shutil.copytree(RELEASED / "0.2.0/run", tmp_path / "run")
    shutil.copy2(RELEASED / "0.1.0/instruments.tsv", folder)
    os.utime(folder / "ledger.tsv", (0, (folder / "run.json").stat().st_mtime + 3600))
    os.utime(folder / "instruments.tsv", (0, 0))
    assert {file.name for file in folder.iterdir()} - recognised(folder).keys() == {"ledger.tsv"}

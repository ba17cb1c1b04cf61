"""The guard through which every result is written, so that no file of the user's is ever lost.

A hidden record in each folder lists the files that mrjax wrote there, with their checksums and the kind of
output they belong to. A file is replaced or removed only by output of the same kind, only while it is
unchanged, and never when it is an input.

A command puts its work inside ``writing``, or ``writing_file`` if it makes one file. Functions that write
take their path from ``output_file``, which adds the file to the enclosing block or else guards it alone.
"""

import json
import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from isal.isal_zlib import crc32

from mrjax.errors import InputError
from mrjax.runtime.released import released_files

StrPath = str | os.PathLike[str]

RECORD = ".mrjax.json"
FORMAT_VERSION = 1
_NOT_WRITTEN = "could not be written"
_current: ContextVar["_Output | None"] = ContextVar("output", default=None)


@contextmanager
def writing(
    folder: StrPath | None,
    kind: str,
    names: Iterable[str],
    inputs: Iterable[object] = (),
    *,
    remove_outdated: bool = True,
) -> Iterator[None]:
    """Hold back the files that the block writes in ``folder``, and put them in place together if it succeeds.

    Parameters
    ----------
    folder
        Where the files go. With None, nothing is done. Inside a block for the same folder, this joins it.
    kind
        What the files make up, as in "the results of a screen".
    names
        The files that may be written. They are checked at once, and all that were written again at the end.
    inputs
        What the work reads. Items that are not paths are ignored.
    remove_outdated
        Whether to remove unchanged files of this kind that the block did not write again.

    Raises
    ------
    InputError
        If a file would be lost, or another command is writing the same kind of output in this folder.
    """
    if folder is None:
        yield
        return
    folder = Path(folder).expanduser()
    if folder.exists() and not folder.is_dir():
        raise InputError(f"out (--out) names a folder, but {folder} is a file.")
    with _guarded(_Output(folder, kind, _paths(inputs), remove_outdated), list(names)):
        yield


@contextmanager
def writing_file(path: StrPath | None, kind: str, inputs: Iterable[object] = ()) -> Iterator[None]:
    """``writing``, for a single file. A symbolic link is followed, and an empty file may be replaced."""
    if path is None:
        yield
        return
    file = _followed(path)
    with _guarded(_Output(file.parent, kind, _paths(inputs), False, only=file.name), [file.name]):
        yield


@contextmanager
def output_file(path: StrPath, kind: str, inputs: Iterable[object] = ()) -> Iterator[Path]:
    """Yield the place at which to write what is to become ``path``. The arguments are as for ``writing``."""
    file, outer = _followed(path), _current.get()
    with ExitStack() as stack:
        if not (outer and outer.name_of(file)):
            stack.enter_context(writing_file(file, kind, inputs))
        output = _current.get()
        assert output
        scratch = output.scratch / "new" / output.name_of(file)
        with naming(file):
            scratch.parent.mkdir(parents=True, exist_ok=True)
            try:
                yield scratch
            except BaseException:
                scratch.unlink(missing_ok=True)
                raise


@contextmanager
def naming(path: Path) -> Iterator[None]:
    """Make the errors of a write, such as a full disk, name ``path`` and not a scratch file or none."""
    try:
        yield
    except OSError as error:
        if _NOT_WRITTEN in str(error):
            raise
        reason = os.strerror(error.errno) if error.errno else error
        named = type(error)(f"{path} {_NOT_WRITTEN}: {reason}.")
        named.errno = error.errno
        raise named from None


def checksum(path: Path) -> str:
    """A file's size and CRC-32, which tell an edited or damaged file at the speed of the disk."""
    crc = 0
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            crc = crc32(block, crc)
        return f"{file.tell()}:{crc:08x}"


class _Entry(NamedTuple):
    """A file in the record. It has the checksum of its last form too, in case the replacement was cut off."""

    kind: str
    checksums: list[str]


@dataclass
class _Output:
    """Files on their way into ``folder``. ``only`` is the name of a file that is written alone."""

    folder: Path
    kind: str
    inputs: list[Path]
    remove_outdated: bool
    only: str | None = None

    @property
    def scratch(self) -> Path:
        return self.folder / f".mrjax-{crc32(os.fsencode(self.only or self.kind)):08x}"

    def name_of(self, file: Path) -> str:
        """The file's path within the folder, or "" if it is no part of this output."""
        folder, file = self.folder.resolve(), file.resolve()
        name = file.relative_to(folder).as_posix() if file.is_relative_to(folder) else ""
        return name if self.only in (None, name) else ""

    def check(self, names: list[str]) -> dict[str, _Entry]:
        """Refuse to write ``names`` if that would lose a file. Returns the entries of mrjax's files."""
        entries = _read_record(self.folder)
        for name, kind in released_files(self.folder, names, recorded=entries.keys()):
            entries[name] = _Entry(kind, [checksum(self.folder / name)])
        advice = f"Move it, or choose another {'name' if self.only else 'out folder'}."
        for name in names:
            file, entry = self.folder / name, entries.get(name)
            if not os.path.lexists(file):
                continue
            if self._is_input(file):
                raise InputError(
                    f"Writing {file}, which is an input, would replace the file that was read. {advice}"
                )
            if file.is_dir():
                raise InputError(f"{file} is a folder, so that file cannot be written. {advice}")
            if self.only and file.is_file() and not file.stat().st_size:
                continue
            if entry is None:
                raise InputError(
                    f"Writing would replace {file}, which mrjax has no record of writing. {advice}"
                )
            if not _is_unchanged(file, entry):
                raise InputError(
                    f"Writing would replace {file}, which changed after mrjax wrote it. {advice}"
                )
            # A run includes the regression whose background `mrjax ldsc` writes.
            if entry.kind != self.kind and (self.kind, entry.kind) != ("run", "background"):
                raise InputError(f"{file} is among the results of a {entry.kind}. {advice}")
        return entries

    def commit(self) -> None:
        """Check the written files again, since the work may have been long, and move them into place."""
        new, old = self.scratch / "new", self.scratch / "old"
        names = sorted(file.relative_to(new).as_posix() for file in new.rglob("*") if file.is_file())
        if not names:
            return
        entries = self.check(names)
        outdated = [
            name for name, entry in entries.items() if name not in names and self._outdates(name, entry)
        ]
        for name in names:
            last = entries[name].checksums[:1] if name in entries else []
            entries[name] = _Entry(self.kind, [checksum(new / name), *last])
        # In a shared folder such as /tmp, the record may be another user's.
        with suppress(PermissionError), naming(self.folder / RECORD):
            record = {"format_version": FORMAT_VERSION, "files": entries}
            (self.scratch / RECORD).write_text(json.dumps(record) + "\n")
            (self.scratch / RECORD).replace(self.folder / RECORD)
        # Every old file leaves before a new one comes, so not even a crash can mix the two.
        leaving = [] if self.only else [name for name in names + outdated if (self.folder / name).exists()]
        moves = [(self.folder / name, old / name) for name in leaving]
        _move_all(moves + [(new / name, self.folder / name) for name in names])

    def _outdates(self, name: str, entry: _Entry) -> bool:
        file = self.folder / name
        ours = self.remove_outdated and entry.kind == self.kind and _is_unchanged(file, entry)
        return ours and not self._is_input(file)

    def _is_input(self, file: Path) -> bool:
        return file.exists() and any(map(file.samefile, filter(os.path.exists, self.inputs)))


@contextmanager
def _guarded(output: _Output, names: list[str]) -> Iterator[None]:
    folder, outer = output.folder, _current.get()
    if outer and outer.folder.resolve() == folder.resolve() and outer.only in (None, output.only):
        outer.inputs += output.inputs
        with _locked(folder / ".mrjax.lock"):
            outer.check(names)
        yield
        return
    with ExitStack() as stack:
        for missing in reversed([path for path in (folder, *folder.parents) if not path.exists()]):
            stack.callback(_remove_if_empty, missing)
        stack.enter_context(_locked(output.scratch.with_suffix(".lock"), busy=folder / (output.only or "")))
        shutil.rmtree(output.scratch, ignore_errors=True)  # A killed command may have left it.
        stack.callback(shutil.rmtree, output.scratch, ignore_errors=True)
        stack.callback(_current.reset, _current.set(output))
        with _locked(folder / ".mrjax.lock"):
            output.check(names)
        yield
        with _locked(folder / ".mrjax.lock"):
            output.commit()


@contextmanager
def _locked(path: Path, busy: Path | None = None) -> Iterator[None]:
    """Wait for a lock. With ``busy``, do not wait, and say that another command is writing that."""
    from filelock import FileLock, Timeout

    with naming(path.parent):
        path.parent.mkdir(parents=True, exist_ok=True)
        lock = FileLock(path)
        try:
            lock.acquire(blocking=busy is None)
        except Timeout:
            raise InputError(f"Another command is writing {busy}. Wait for it, or write elsewhere.") from None
    try:
        yield
    finally:
        with suppress(OSError):
            path.unlink()
        lock.release()


def _move_all(moves: list[tuple[Path, Path]]) -> None:
    """Make every move, or else undo those that were made."""
    with ExitStack() as undo:
        for source, target in moves:
            target.parent.mkdir(parents=True, exist_ok=True)
            source.replace(target)
            undo.callback(target.replace, source)
        undo.pop_all()


def _read_record(folder: Path) -> dict[str, _Entry]:
    """The entries of the files that are still there. A damaged record counts as none."""
    try:
        files = json.loads((folder / RECORD).read_bytes())["files"]
        inside = (name for name in files if not Path(name).is_absolute() and ".." not in Path(name).parts)
        return {name: _Entry(*files[name]) for name in inside if os.path.lexists(folder / name)}
    except (OSError, ValueError, LookupError, TypeError):
        return {}


def _is_unchanged(file: Path, entry: _Entry) -> bool:
    return file.is_file() and not file.is_symlink() and checksum(file) in entry.checksums


def _followed(path: StrPath) -> Path:
    file = Path(path).expanduser()
    return file.resolve() if file.is_symlink() else file


def _paths(inputs: Iterable[object]) -> list[Path]:
    return [Path(item).expanduser() for item in inputs if isinstance(item, str | os.PathLike)]


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()

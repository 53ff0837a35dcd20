"""Files that appear whole or not at all."""

import os
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path


def check_output(path: str | Path, inputs: Iterable[str | Path] = ()) -> Path:
    """The file that writing to `path` would replace. Call it before long work, to fail early."""
    target = Path(path).expanduser().resolve()
    if not target.parent.is_dir():
        raise ValueError(f"Cannot write {path}: there is no folder {target.parent}. Create it first.")
    if target.exists():
        if not target.is_file():
            raise ValueError(f"Cannot write {path}: it is a folder or a device. Give the name of a file.")
        for source in (Path(source).expanduser() for source in inputs):
            if source.exists() and target.samefile(source):
                raise ValueError(f"Writing {path} would overwrite the input {source}. Choose another name.")
    if not os.access(target.parent, os.W_OK):
        raise ValueError(f"Cannot write {path}: the folder {target.parent} is read-only. Choose another.")
    return target


def make_folder(path: str | Path) -> Path:
    folder = Path(path).expanduser()
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise ValueError(f"Cannot make the folder {path} ({error.strerror}). Choose another.") from error
    return folder


@contextmanager
def atomic(path: str | Path, inputs: Iterable[str | Path] = ()) -> Iterator[Path]:
    """Yield a path to write to, which becomes `path` if the block ends well, and vanishes if not."""
    target = check_output(path, inputs)
    # A scratch folder, not a scratch file: the file keeps its suffix and gets the usual permissions.
    with tempfile.TemporaryDirectory(prefix=".neyman-", dir=target.parent) as folder:
        temporary = Path(folder, Path(path).name)
        yield temporary
        if target.exists():
            temporary.chmod(target.stat().st_mode)
        temporary.replace(target)

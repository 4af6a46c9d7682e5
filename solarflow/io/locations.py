"""Places on a file system or in object storage, and the few things that are done differently there."""

import json
import os
import shutil
import uuid
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from upath import UPath

from solarflow.errors import SolarflowError

Location = Path | UPath
Place = str | os.PathLike[str] | UPath

METADATA = "zarr.json"
#: The group within a store in which its job keeps records.
JOB_FOLDER = "solarflow_job"
#: An attribute that a store has until its last tile is written.
UNFINISHED = "solarflow_unfinished"
#: The file that stands for a staging folder, as object storage has no empty ones.
GATE = "open"


def locate(place: Place) -> Location:
    """An absolute `Path`, or a `UPath` for a URL such as ``s3://bucket/maps.zarr``."""
    if isinstance(place, Path) or "://" not in str(place):
        return Path(str(place)).expanduser().resolve()
    url = urlsplit(str(place))
    if url.password or "=" in url.query:  # the message leaves out the URL, as it may end up in a log
        raise SolarflowError("A URL may not hold credentials. Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY instead.")
    if url.scheme == "file":
        return locate(UPath(place).path)
    try:
        # Other processes write there, so a remembered listing would be a wrong one.
        path = UPath(place, use_listings_cache=False)
        path.exists()
    except ImportError as error:
        raise SolarflowError(f"Cannot use {place}: {error}. For S3, install solarflow's 's3' extra.") from error
    except Exception as error:  # each storage library has errors of its own
        raise SolarflowError(f"Cannot reach {place} ({type(error).__name__}: {error}).") from error
    return path


def children(folder: Location) -> list[Location]:
    """What a folder holds; nothing if it does not exist."""
    try:
        return list(folder.iterdir())
    except (FileNotFoundError, NotADirectoryError):
        return []


def read_json(path: Location) -> Any:
    """The document in a file, or None if there is no whole one."""
    try:
        return json.loads(path.read_bytes())
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError, ValueError):
        return None


def create(path: Location, data: bytes = b"") -> None:
    """Write a new file, or raise FileExistsError if another writer was first."""
    if isinstance(path, Path):
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("xb") as file:
            file.write(data)
        return
    try:
        path.fs.pipe_file(path.path, data, mode="create")
    except OSError as error:  # s3fs reports the failed condition as an invalid argument
        if path.exists():
            raise FileExistsError(path) from error
        raise


def publish(files: dict[Location, bytes], staging: Location) -> None:
    """Write files so that each appears whole or not at all, and is on the disk when this returns.

    The last appears last. They pass through the folder `staging`.
    Once that is removed, FileNotFoundError is raised instead.
    """
    if not isinstance(staging, Path):
        if not (staging / GATE).exists():
            raise FileNotFoundError(staging)
        objects = [(UPath(path).path, data) for path, data in files.items()]
        for together in (objects[:-1], objects[-1:]):
            staging.fs.pipe(dict(together))
        return
    for path, data in files.items():
        draft = staging / uuid.uuid4().hex
        try:
            with draft.open("wb") as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            path.parent.mkdir(parents=True, exist_ok=True)
            draft.replace(str(path))
        except OSError:
            draft.unlink(missing_ok=True)
            raise


def remove(path: Location) -> None:
    """Delete a file, or a folder with all that it holds, if it exists."""
    with suppress(FileNotFoundError):
        if not isinstance(path, Path):
            path.fs.rm(path.path, recursive=True)
        elif path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        else:
            path.unlink()


def stamps(path: Location) -> list[tuple[str, int, str]]:
    """The name, size and version of a file, or of every file in a folder: what changes when they do."""
    place = UPath(path)
    return [
        (name.removeprefix(place.path), info["size"], str(info.get("ETag") or info.get("mtime")))
        for name, info in sorted(place.fs.find(place.path, detail=True).items())
    ]

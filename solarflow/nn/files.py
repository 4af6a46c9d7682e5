"""Model and checkpoint files: safetensors with a JSON header and a checksum. Nothing in them is executed."""

import hashlib
import json
import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from solarflow.errors import MissingInputError, SolarflowError, check_format
from solarflow.nn.recipe import Tensors

FORMAT_VERSION = 1
MAX_FILE_BYTES = 512 * 2**20


def digest(settings: Any, tensors: Tensors) -> str:
    """SHA-256 of both."""
    found = hashlib.sha256(json.dumps(settings, sort_keys=True).encode())
    for name in sorted(tensors):
        found.update(f"{name}{tensors[name].shape}".encode() + tensors[name].tobytes())
    return found.hexdigest()


def write(path: Path, kind: str, settings: Mapping[str, Any], tensors: Tensors, report: Mapping[str, Any]) -> None:
    """Replace `path` in one step. `report` holds what differs from run to run, and is outside the checksum."""
    header = {"format_version": FORMAT_VERSION, "kind": kind, "hash": digest(settings, tensors)}
    metadata = {"solarflow": json.dumps({**header, "settings": settings, "report": report})}
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex}")
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        partial.write_bytes(save({name: np.array(array, order="C") for name, array in tensors.items()}, metadata))
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def read(path: Path, kind: str) -> tuple[dict[str, Any], Tensors, dict[str, Any]]:
    """The settings, tensors and report of a ``"model"`` or a ``"checkpoint"``."""
    if not path.is_file():
        raise MissingInputError(f"There is no {kind} file at {path}.")
    if path.stat().st_size > MAX_FILE_BYTES:
        raise SolarflowError(f"{path} is larger than a {kind} file may be ({MAX_FILE_BYTES // 2**20} MiB).")
    try:
        with safe_open(path, "numpy") as file:
            header = dict(json.loads(file.metadata()["solarflow"]))
            version = int(header["format_version"])
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except (SafetensorError, KeyError, TypeError, ValueError) as error:
        raise SolarflowError(f"{path} is damaged, or is not a solarflow {kind} file ({error}).") from error
    check_format(str(path), version, FORMAT_VERSION)
    if digest(header.get("settings"), tensors) != header.get("hash"):
        raise SolarflowError(f"{path} is damaged: its contents do not match its checksum.")
    if header.get("kind") != kind:
        raise SolarflowError(f"{path} is not a solarflow {kind} file; it holds a {header.get('kind')}.")
    return header["settings"], tensors, header.get("report", {})

"""Digests of all that decides a job's result, in parts, so that a refusal can name the one that differs."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from dataclasses import asdict, is_dataclass
from typing import Any

import numpy as np
from dask.base import tokenize

from solarflow.jobs.tiling import Tiling
from solarflow.physics.instrument import Instrument
from solarflow.storage.locations import Location
from solarflow.storage.stores import content_stamps

Fingerprint = dict[str, str]


def digest(value: Any) -> str:
    """Of anything that JSON can hold, and of arrays."""
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=_plain).encode()).hexdigest()[:20]


def of_files(paths: Iterable[Location]) -> str:
    """Changes when any of these files or stores does, but not when their folder is moved."""
    # The `digest` of [[name, stamps], ...], piece by piece: a store has a file for every chunk.
    found, ordered = hashlib.sha256(b"["), sorted(paths, key=lambda path: (path.name, str(path)))
    for number, path in enumerate(ordered):
        found.update(f"{', ' if number else ''}[{json.dumps(path.name)}, [".encode())
        for place, stamp in enumerate(content_stamps(path)):
            found.update(f"{', ' if place else ''}{json.dumps(stamp)}".encode())
        found.update(b"]]")
    found.update(b"]")
    return found.hexdigest()[:20]


def of_layout(tiling: Tiling) -> Fingerprint:
    """The variables, their shapes and their chunks."""
    variables = {
        str(name): (v.dims, v.shape, v.dtype.kind.replace("U", "O")) for name, v in tiling.dataset.variables.items()
    }
    return {"variables and sizes": digest(variables), "chunks": digest(list(tiling.chunks.values()))}


def of_attributes(tiling: Tiling) -> Fingerprint:
    """Each by itself."""
    return {str(name): digest(value) for name, value in tiling.dataset.attrs.items()}


def of_dataset(tiling: Tiling) -> Fingerprint:
    """The layout, with the attributes, which hold the settings and the model, and the calibration."""
    coords = {str(name): digest(v.values) for name, v in tiling.dataset.coords.items() if name not in tiling.names}
    return of_attributes(tiling) | coords | of_layout(tiling)


def of_graph(tiling: Tiling) -> str:
    """Changes with the values of the data variables, or with the way in which Dask will compute them."""
    return digest({str(name): tokenize(array.data) for name, array in tiling.dataset.data_vars.items()})


def of_setting(value: Any) -> str:
    """Of any argument of an operation. A dataclass goes by its fields, so that moving its code changes nothing."""
    if isinstance(value, Instrument):
        return digest(value.to_dict())
    return tokenize((getattr(value, "name", None), asdict(value)) if is_dataclass(value) else value)  # type: ignore[arg-type]


def differences(one: Mapping[str, str], other: Mapping[str, str]) -> str:
    """The names of the parts that differ; empty if none does."""
    return ", ".join(sorted(name for name in {*one, *other} if one.get(name) != other.get(name)))


def _plain(value: Any) -> Any:
    array = np.asarray(value)
    if array.dtype.kind in "OU":
        return array.astype(str).tolist()
    return [array.dtype.str, array.shape, hashlib.sha256(array.tobytes()).hexdigest()]

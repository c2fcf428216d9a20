"""Reads the state dictionaries that `torch.save` writes, in its zip container and in its older one.

Both hold a pickle, which could run any code. Here it may name only a dictionary, tensors and storages,
and none of those names is imported: each stands for a plain record.
"""

import collections
import io
import math
import pickle
import pickletools
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from forgery_core.errors import UserError

MAX_BYTES = 2 * 10**9

_MOST_PICKLE_BYTES = 2**20  # Enough for thousands of tensors, whose values lie outside it.
_MOST_AXES = 8
_OLD_MAGIC = 0x1950A86A20F9469CFC6C
_DTYPES = {
    "FloatStorage": "<f4",
    "DoubleStorage": "<f8",
    "HalfStorage": "<f2",
    "BFloat16Storage": jnp.bfloat16,
    "LongStorage": "<i8",
}
_RESAVE = "Save the weights alone, with torch.save(model.state_dict(), PATH)."


class _Tensor(NamedTuple):
    storage: str
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]


class _RefusedError(Exception):
    """The message follows the file's name."""


def read_state(path: Path) -> dict[str, np.ndarray]:
    """Returns read-only arrays by name."""
    with Path(path).open("rb") as file:
        try:
            _check_size(Path(path).stat().st_size)
            is_zip = file.read(2) == b"PK"
            file.seek(0)
            saved, storages = _read_zip(file) if is_zip else _read_old(file)
            if not isinstance(saved, dict) or any(
                (type(name), type(value)) != (str, _Tensor) for name, value in saved.items()
            ):
                raise _RefusedError(f"holds more than tensors by name. {_RESAVE}")
            return {name: _view(tensor, storages[tensor.storage]) for name, tensor in saved.items()}
        except _RefusedError as error:
            raise UserError(f"{path} {error}") from None
        except Exception as error:  # A damaged pickle may raise anything.
            raise UserError(f"{path} is damaged or incomplete, or is not a PyTorch weights file.") from error


def _read_zip(file: IO[bytes]) -> tuple[Any, dict[str, np.ndarray]]:
    with zipfile.ZipFile(file) as archive:
        _check_size(sum(entry.file_size for entry in archive.infolist()))
        if any(entry.compress_type != zipfile.ZIP_STORED for entry in archive.infolist()):
            raise _RefusedError("is a compressed archive, which torch.save does not write. Unpack it.")
        [folder] = [name[: -len("data.pkl")] for name in archive.namelist() if name.endswith("/data.pkl")]
        unpickler = _Unpickler(io.BytesIO(archive.read(f"{folder}data.pkl")))
        saved = unpickler.load()
        dtypes = unpickler.dtypes.items()
        return saved, {key: np.frombuffer(archive.read(f"{folder}data/{key}"), kind) for key, kind in dtypes}


def _read_old(file: IO[bytes]) -> tuple[Any, dict[str, np.ndarray]]:
    """Five pickles (a number, a version, the platform, the object, the storages' keys), then the storages."""
    if _Unpickler(file).load() != _OLD_MAGIC:
        raise ValueError("The file starts with another number.")
    for _ in range(2):
        _Unpickler(file).load()
    unpickler = _Unpickler(file)
    saved, storages = unpickler.load(), {}
    for key in _Unpickler(file).load():
        dtype, count = unpickler.dtypes[key], int.from_bytes(file.read(8), "little")
        storages[key] = np.frombuffer(file.read(min(count * dtype.itemsize, MAX_BYTES)), dtype, count)
    return saved, storages


def _next_pickle(file: IO[bytes]) -> IO[bytes]:
    """Cuts a pickle out of the file, if loading it needs little memory."""
    start, head = file.tell(), io.BytesIO(file.read(_MOST_PICKLE_BYTES))
    for opcode, argument, _ in pickletools.genops(head):
        # Python makes room for as many objects as a pickle claims to have.
        if opcode.name.endswith("PUT") and int(argument or 0) > _MOST_PICKLE_BYTES:
            raise ValueError("The pickle claims too many objects.")
    file.seek(start + head.tell())
    return io.BytesIO(head.getvalue()[: head.tell()])


class _Unpickler(pickle.Unpickler):
    def __init__(self, file: IO[bytes]) -> None:
        super().__init__(_next_pickle(file))
        self.dtypes: dict[str, np.dtype] = {}

    def find_class(self, module: str, name: str) -> Callable[..., Any] | str:
        match module, name:
            case "collections", "OrderedDict":
                return collections.OrderedDict
            case "torch._utils", "_rebuild_tensor_v2":
                return lambda *fields: _Tensor(*fields[:4])
            case "torch._utils", "_rebuild_parameter":
                return lambda tensor, *_: tensor
            case "torch", _ if name in _DTYPES:
                return name
        raise _RefusedError(f"refers to {f'{module}.{name}'!r}, which is not loaded, for safety. {_RESAVE}")

    def persistent_load(self, identity: Any) -> str:
        _, kind, key, *_ = identity
        if type(key) is not str:
            raise ValueError("A storage has no name.")
        self.dtypes[key] = np.dtype(_DTYPES[kind])
        return key


def _view(tensor: _Tensor, storage: np.ndarray) -> np.ndarray:
    _, offset, shape, strides = tensor
    if not all(type(number) is int and 0 <= number < MAX_BYTES for number in (offset, *shape, *strides)):
        raise ValueError("A tensor has an impossible layout.")
    last = offset + sum((length - 1) * stride for length, stride in zip(shape, strides, strict=True))
    if (
        len(shape) > _MOST_AXES
        or math.prod(shape) > len(storage)
        or (0 not in shape and last >= len(storage))
    ):
        raise ValueError("A tensor does not lie inside its storage.")
    in_bytes = [stride * storage.itemsize for stride in strides]
    return np.lib.stride_tricks.as_strided(storage[offset:], shape, in_bytes, writeable=False)


def _check_size(size: int) -> None:
    if size > MAX_BYTES:
        raise _RefusedError(f"holds more than {MAX_BYTES // 10**9} GB. {_RESAVE}")

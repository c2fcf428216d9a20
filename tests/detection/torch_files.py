"""Writes PyTorch's two file containers without PyTorch. The parity tests read PyTorch's own files too."""

import pickle
import pickletools
import struct
import zipfile

import numpy as np


def _plain(value):
    """The opcodes that push a value."""
    return pickletools.optimize(pickle.dumps(value, 2))[2:-1]


def _pickled_state(state, old):
    parts = [b"\x80\x02ccollections\nOrderedDict\n)R("]
    for key, (name, tensor) in enumerate(state.items()):
        identity = _plain("storage") + b"ctorch\nFloatStorage\n" + _plain(str(key)) + _plain("cpu")
        strides = tuple(stride // 4 for stride in np.empty(tensor.shape, np.float32).strides)
        parts += [
            _plain(name) + b"ctorch._utils\n_rebuild_tensor_v2\n(",
            b"(" + identity + _plain(tensor.size) + b"N" * old + b"tQ",
            _plain(0) + _plain(tensor.shape) + _plain(strides) + _plain(False) + b"NtR",
        ]
    return b"".join([*parts, b"u."])


def save(path, state, *, old=False):
    storages = {str(key): np.float32(tensor).tobytes() for key, tensor in enumerate(state.values())}
    if old:
        header = b"".join(pickle.dumps(value, 2) for value in (0x1950A86A20F9469CFC6C, 1001, {}))
        contents = b"".join(struct.pack("<q", len(data) // 4) + data for data in storages.values())
        path.write_bytes(header + _pickled_state(state, old) + pickle.dumps(list(storages), 2) + contents)
    else:
        save_zip(path, _pickled_state(state, old), storages)
    return path


def save_zip(path, pickled, storages):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("archive/data.pkl", pickled)
        for key, data in storages.items():
            archive.writestr(f"archive/data/{key}", data)

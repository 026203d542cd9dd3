"""Where row groups are held and cut into batches: in NumPy on the host, or in PyTorch on a GPU."""

from typing import Any

import numpy as np

from remscale.data_specs.errors import InputError

# Of a GPU's free memory, this much is left for the work on one slab of events: 100 bytes for each of its values.
SLAB_VALUES = 2**25
_WORK_BYTES = 100 * SLAB_VALUES  # left free for the tensors of one step


class Host:
    """Arrays have events along their last axis."""

    name = "cpu"
    room_bytes = 0  # of its own, besides the memory setting

    def put(self, array: Any) -> Any:
        """Bring a NumPy array here."""
        return array

    def get(self, array: Any) -> Any:
        """Undo ``put``."""
        return array

    def join(self, arrays: list[Any]) -> Any:
        return np.concatenate(arrays, axis=-1)

    def take(self, array: Any, events: Any) -> Any:
        return array.take(events, axis=-1, mode="clip")


class TorchDevice(Host):
    """A GPU or, in tests, PyTorch's CPU. By default, events may take most of its free memory."""

    def __init__(self, name: str, room_bytes: int | None = None) -> None:
        import torch

        if name.startswith("cuda") and not torch.cuda.is_available():
            raise InputError('device = "cuda", but PyTorch finds no GPU. Install a CUDA build, or set device = "auto".')
        self.name = name
        self.room_bytes = torch.cuda.mem_get_info(name)[0] * 9 // 10 - _WORK_BYTES if room_bytes is None else room_bytes

    def put(self, array: Any) -> Any:
        import torch

        # PyTorch has few operations on unsigned 16-bit numbers.
        return torch.as_tensor(array.view(np.int16) if array.dtype == np.uint16 else array, device=self.name)

    def get(self, array: Any) -> Any:
        host = array.contiguous().cpu().numpy()
        return host.view(np.uint16) if host.dtype == np.int16 else host

    def join(self, arrays: list[Any]) -> Any:
        import torch

        return torch.cat(arrays, -1)

    def take(self, array: Any, events: Any) -> Any:
        return array.index_select(-1, events)


def reverse_axes(tensor: Any) -> Any:
    """View a tensor with its events first if they were last, or the other way round."""
    return tensor.permute(tuple(reversed(range(tensor.ndim))))

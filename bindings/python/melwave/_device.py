"""Names of GPUs, read as PyTorch reads them in this process.

PyTorch numbers GPUs in the CUDA driver's order, which by default has the fastest first, and the native half numbers
them as `nvidia-smi` does. So it is given a UUID, which names one card in any order.
"""

from __future__ import annotations

import ctypes
import re
import sys
import uuid


def indexed(device: object) -> str:
    """`"cuda:N"` for a GPU's number, `"cuda"` or such a `torch.device`, and any other id as text.

    `"cuda"` is the calling thread's current device.
    """
    name = str(device).strip()
    if name.lower() == "cuda":
        return f"cuda:{_current_device()}"
    numbered = re.fullmatch("(?:cuda:)?([0-9]+)", name.lower())
    return f"cuda:{int(numbered[1])}" if numbered else name


def native_id(device: object) -> str:
    """The id by which the native half finds `device`."""
    name = indexed(device)
    driver = _driver() if re.fullmatch("cuda:[0-9]+", name) else None
    if driver is None:
        # Where there is no GPU, the native half says why.
        return name
    number, count = int(name.removeprefix("cuda:")), ctypes.c_int()
    _check(driver.cuDeviceGetCount(ctypes.byref(count)))
    if number >= count.value:
        existing = " or ".join(f'"cuda:{other}"' for other in range(count.value))
        raise ValueError(f"there is no GPU {name} in this process\nhelp: use device={existing}")
    handle, found = ctypes.c_int(), ctypes.create_string_buffer(16)
    _check(driver.cuDeviceGet(ctypes.byref(handle), number))
    # The first version of this call gives a MIG slice the UUID of its card.
    _check(driver.cuDeviceGetUuid_v2(found, handle))
    return f"GPU-{uuid.UUID(bytes=found.raw)}"


def _current_device() -> int:
    # PyTorch remembers a current device that has no context yet, of which the driver knows nothing.
    torch_cuda = sys.modules.get("torch.cuda")
    if torch_cuda is not None and torch_cuda.is_initialized():
        return int(torch_cuda.current_device())
    driver, device = _driver(), ctypes.c_int()
    has_context = driver is not None and driver.cuCtxGetDevice(ctypes.byref(device)) == 0
    return device.value if has_context else 0


def _driver() -> ctypes.CDLL | None:
    """The CUDA driver, unless it is missing or finds no GPU. Starting it creates no context."""
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return None
    return driver if driver.cuInit(0) == 0 else None


def _check(status: int) -> None:
    if status != 0:
        raise RuntimeError(f"the CUDA driver failed with error {status}\nhelp: check it with `nvidia-smi`")

"""The devices that a kernel can run on, and what each of them can do."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Device:
    name: str
    title: str  # how a report says where the kernel ran
    runs_cuda: bool = False
    is_gpu: bool = False  # a GPU serves one process at a time, and an error spoils that process
    is_timed: bool = False
    slowdown: int = 1  # about how many times as long a case takes as on the CPU
    is_live: bool = True  # a live device can make any call, and others only replay outputs


CPU = Device("cpu", "on cpu", is_timed=True)
GPU = Device("cuda", "on cuda", runs_cuda=True, is_gpu=True, is_timed=True)
EMULATOR = Device("cudasim", "on the CUDA emulator (not a GPU)", runs_cuda=True, slowdown=4)
OFFLINE = Device("offline", "run offline", is_live=False)

DEVICES = {device.name: device for device in (CPU, GPU, EMULATOR, OFFLINE)}
LIVE_DEVICES = tuple(name for name, device in DEVICES.items() if device.is_live)

"""The one place that chooses a device, a precision and a memory format."""

import os
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from typing import TypeVar

import torch
from monai.networks import eval_mode
from torch import nn

from monai_fmri.errors import InputError
from monai_fmri.process_group import Launch

M = TypeVar("M", bound=nn.Module)
LEAST_MARGIN, MOST_WORKERS = 2, 6


def has_native_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= 8
    # Their public successor, `get_capabilities`, is newer than the oldest PyTorch that is supported.
    return device.type == "cpu" and (torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported())


@dataclass(frozen=True)
class Hardware:
    """`bfloat16` applies to training. Predictions are always single precision. `workers` load the batches."""

    device: torch.device
    bfloat16: bool
    workers: int = 0

    @property
    def is_gpu(self) -> bool:
        return self.device.type == "cuda"

    def place(self, network: M) -> M:
        for module in network.to(self.device).modules():
            if isinstance(module, nn.Conv3d | nn.ConvTranspose3d):
                module.weight.data = module.weight.data.to(memory_format=torch.channels_last_3d)
        return network

    def suited_to(self, network: nn.Module, inputs: torch.Tensor) -> "Hardware":
        """Single precision where a CPU convolution would meet a volume hardly larger than its kernel.

        There PyTorch 2.13's bfloat16 kernels give wrong values or corrupt memory, and would gain nothing.
        """
        if self.is_gpu or not self.bfloat16:
            return self
        margins: list[int] = []

        def measure(module: nn.Module, arguments: tuple[torch.Tensor, ...]) -> None:
            if isinstance(module, nn.Conv3d | nn.ConvTranspose3d):
                margins.append(min(arguments[0].shape[2:]) - max(module.kernel_size))

        with eval_mode(network), nn.modules.module.register_module_forward_pre_hook(measure):
            network(inputs[:1])
        return self if min(margins, default=LEAST_MARGIN) >= LEAST_MARGIN else replace(self, bfloat16=False)

    def seed(self, number: int) -> None:
        """`torch.manual_seed` takes a millisecond to record the call stack for devices that are absent."""
        torch.default_generator.manual_seed(number)
        if self.is_gpu:
            torch.cuda.manual_seed(number)

    def autocast(self) -> AbstractContextManager:
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self.bfloat16)

    def __str__(self) -> str:
        return f"{self.device}, {'bfloat16' if self.bfloat16 else 'float32'}"


def choose_hardware(
    device: str | torch.device | None = None, precision: str = "auto", workers: int | None = None
) -> Hardware:
    try:
        chosen = torch.device(device or ("cuda" if torch.cuda.is_available() else "cpu"))
    except RuntimeError as error:
        raise InputError(f"`device` {device!r} is not a device. Use cpu, cuda or cuda:N.") from error
    if chosen.type == "cuda":
        launch = Launch.of(os.environ)
        # Slurm may show each of its tasks only its own GPU.
        own = launch.local_rank if launch.is_torchrun or torch.cuda.device_count() > 1 else 0
        index = own if chosen.index is None else chosen.index
        if index >= torch.cuda.device_count():
            raise InputError(f"GPU {index} is needed, but PyTorch sees {torch.cuda.device_count()}. Check `device`.")
        chosen = torch.device("cuda", index)
        torch.cuda.set_device(chosen)
        torch.backends.cudnn.benchmark = True
        # TF32 would round the predictions' products to ten bits. Training gets its speed from bfloat16 instead.
        torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False
    elif chosen.type != "cpu":
        raise InputError(f"`device` {device!r} is not supported. Use cpu, cuda or cuda:N.")
    if workers is None:  # On a CPU they would only take cores from the network.
        workers = min(MOST_WORKERS, torch.get_num_threads() - 1) if chosen.type == "cuda" else 0
    return Hardware(chosen, has_native_bfloat16(chosen) if precision == "auto" else precision == "bfloat16", workers)

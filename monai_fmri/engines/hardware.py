"""The one place that chooses a device, a precision and a memory format."""

import os
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from typing import TypeVar

import torch
from monai.networks import eval_mode
from torch import nn

from monai_fmri.errors import InputError

M = TypeVar("M", bound=nn.Module)
LEAST_MARGIN = 2


def has_native_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= 8
    capabilities = torch.cpu.get_capabilities()
    return device.type == "cpu" and bool(capabilities.get("amx_bf16") or capabilities.get("avx512_bf16"))


@dataclass(frozen=True)
class Hardware:
    """`bfloat16` applies to training. Predictions are always single precision."""

    device: torch.device
    bfloat16: bool

    @property
    def is_gpu(self) -> bool:
        return self.device.type == "cuda"

    @property
    def workers(self) -> int:
        """Loader processes. On a CPU they would only take cores from the network."""
        return min(6, max(1, (os.cpu_count() or 1) // torch.cuda.device_count() - 1)) if self.is_gpu else 0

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

    def autocast(self) -> AbstractContextManager:
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self.bfloat16)

    def __str__(self) -> str:
        return f"{self.device}, {'bfloat16' if self.bfloat16 else 'float32'}"


def choose_hardware(device: str | torch.device | None = None, precision: str = "auto") -> Hardware:
    try:
        chosen = torch.device(device or ("cuda" if torch.cuda.is_available() else "cpu"))
    except RuntimeError as error:
        raise InputError(f"`device` {device!r} is not a device. Use cpu, cuda or cuda:N.") from error
    if chosen.type == "cuda":
        index = int(os.environ.get("LOCAL_RANK", 0)) if chosen.index is None else chosen.index
        if index >= torch.cuda.device_count():
            raise InputError(f"GPU {index} is needed, but PyTorch sees {torch.cuda.device_count()}. Check `device`.")
        chosen = torch.device("cuda", index)
        torch.cuda.set_device(chosen)
        torch.backends.cudnn.benchmark = True
        torch.backends.cudnn.allow_tf32 = precision != "float32"
    elif chosen.type != "cpu":
        raise InputError(f"`device` {device!r} is not supported. Use cpu, cuda or cuda:N.")
    return Hardware(chosen, has_native_bfloat16(chosen) if precision == "auto" else precision == "bfloat16")

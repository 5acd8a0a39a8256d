"""Files of tensors and plain values that load with `weights_only=True`."""

import io
import pickle
from pathlib import Path

import torch

from monai_fmri.errors import InputError
from monai_fmri.files import JsonValue, check_present, write_bytes


def save_tensors(path: Path, content: object) -> None:
    # Through memory, because torch.save reports a full disk without saying so.
    buffer = io.BytesIO()
    torch.save(content, buffer)
    write_bytes(path, buffer.getbuffer())


def load_tensors(path: Path) -> JsonValue:
    check_present(path)
    try:
        return torch.load(path, map_location="cpu", weights_only=True)
    except (RuntimeError, OSError, EOFError, IndexError, KeyError, pickle.UnpicklingError) as error:
        raise InputError(f"{path}: damaged, or not a file of plain tensors. Copy it again.") from error


def weights_of(network: torch.nn.Module) -> dict[str, torch.Tensor]:
    return {name: value.detach().to("cpu", copy=True) for name, value in network.state_dict().items()}

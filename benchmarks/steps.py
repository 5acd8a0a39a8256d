"""Training steps, forward and backward, on the GPU if there is one."""

import torch
from monai.networks.nets import ResNet
from torch import nn

from benchmarks.timing import seconds
from monai_fmri.engines.hardware import Hardware, choose_hardware
from monai_fmri.engines.losses import logits_of
from monai_fmri.networks.band import AttentionPath, FrameSupervision
from monai_fmri.networks.encoders import CompactEncoder, ResNet18Encoder
from monai_fmri.networks.temporal import TransformerHead
from monai_fmri.networks.trials import TrialAutoencoder, TrialNetwork

HCP_BOX, AXCPT_GRID, WINDOW = (75, 93, 81), (80, 96, 72), 28
# A CPU takes over a second for one frame of the paper's encoder.
FRAMES = WINDOW if torch.cuda.is_available() else 2


def stock_encoder():
    options = {"conv1_t_stride": 2, "no_max_pool": True, "bias_downsample": False, "feed_forward": False}
    return ResNet("basic", [2, 2, 2, 2], [64, 128, 256, 512], n_input_channels=1, **options)


def step(network: nn.Module, shape, is_tuned, **timing):
    hardware = choose_hardware()
    inputs = torch.rand(shape, device=hardware.device)
    if is_tuned:
        hardware = hardware.suited_to(hardware.place(network), inputs)
    else:
        hardware, network = Hardware(hardware.device, bfloat16=False), network.to(hardware.device)

    def work():
        with hardware.autocast():
            output = network(inputs)
        loss = logits_of(output).float().square().mean()
        (loss + output["reconstruction_error"] if isinstance(output, dict) else loss).backward()

    return {"seconds": seconds(work, **timing), "hardware": str(hardware)}


def encoder_step(side, scratch):
    return step(ResNet18Encoder() if side == "ours" else stock_encoder(), (FRAMES, 1, *HCP_BOX), side == "ours")


def trial_step(side, scratch):
    return step(TrialAutoencoder(TrialNetwork(AXCPT_GRID, 6)), (8, 6, *AXCPT_GRID), side == "ours")


def default_step(side, scratch):
    """Seconds for each 28-frame window. The default is a far smaller model; the peer's time is scaled from FRAMES."""
    if side == "ours":
        network = FrameSupervision(
            AttentionPath(CompactEncoder(HCP_BOX), TransformerHead(64, WINDOW, 7, heads=4)), 64, 7
        )
        result = step(network, (16, WINDOW, *HCP_BOX), True)
        return result | {"seconds": result["seconds"] / 16}
    result = step(AttentionPath(stock_encoder(), TransformerHead(512, FRAMES, 7)), (1, FRAMES, *HCP_BOX), False)
    return result | {"seconds": result["seconds"] * WINDOW / FRAMES}

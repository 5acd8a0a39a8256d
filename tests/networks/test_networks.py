from copy import deepcopy

import pytest
import torch
from monai.networks.nets import ResNet
from torch import nn
from torch.nn import functional

from monai_fmri.engines.hardware import Hardware, choose_hardware
from monai_fmri.networks.band import AttentionPath, BAnD, VoxelPath
from monai_fmri.networks.baselines import CNN3D, ResNet3D
from monai_fmri.networks.encoders import CompactEncoder, ResNet18Encoder
from monai_fmri.networks.layers import Coarsen, Dropout, FoldedStem, NarrowConv3d
from monai_fmri.networks.temporal import LSTMHead, TransformerHead
from monai_fmri.networks.trials import Ensemble, Prognosis, TrialAutoencoder, TrialNetwork

SHAPE = [9, 10, 7]
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU"))]
NETWORKS = {
    "default": lambda paths="both": BAnD(
        AttentionPath(CompactEncoder(SHAPE, max_voxels=200), TransformerHead(64, 4, 2)), VoxelPath(SHAPE, 4, 2), paths
    ),
    "attention": lambda: NETWORKS["default"]("attention"),
    "voxel": lambda: NETWORKS["default"]("voxel"),
    "band": lambda: AttentionPath(ResNet18Encoder(2), TransformerHead(16, 4, 2), chunk_voxels=2000),
    "lstm": lambda: AttentionPath(ResNet18Encoder(2), LSTMHead(16, 4, 2)),
    "3dcnn": lambda: CNN3D(4, 2, 4),
    "3dresnet": lambda: ResNet3D(4, 2, 2),
    "prognosis": lambda: Prognosis(TrialNetwork(SHAPE, 1), Ensemble(2, 64), SHAPE, 2),
}


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def count(module):
    return sum(parameter.numel() for parameter in module.parameters())


@pytest.mark.parametrize("name", NETWORKS)
def test_every_network_scripts_and_treats_samples_independently(name):
    network, windows = NETWORKS[name]().eval(), torch.randn(3, 4, *SHAPE)
    assert network(windows).shape == (3, 2)
    torch.testing.assert_close(torch.jit.script(network)(windows), network(windows), atol=1e-5, rtol=1e-4)
    torch.testing.assert_close(network(windows[1:2]), network(windows)[1:2], atol=1e-5, rtol=1e-4)


def test_the_encoder_has_the_shapes_of_table_1():
    with torch.device("meta"):
        encoder, shapes = ResNet18Encoder(), []
        for name in ("conv1", "layer1", "layer2", "layer3", "layer4"):
            encoder.resnet.get_submodule(name).register_forward_hook(lambda _, __, out: shapes.append(out.shape[1:]))
        assert encoder(torch.zeros(2, 1, 75, 93, 81)).shape == (2, 512)
    assert shapes == [(64, 38, 47, 41), (64, 38, 47, 41), (128, 19, 24, 21), (256, 10, 12, 11), (512, 5, 6, 6)]
    assert round(count(encoder) / 1e5) == 332


def test_the_other_parts_have_the_papers_sizes():
    layer = 4 * (512 * 512 + 512) + 2 * (512 * 512 + 512) + 4 * 512
    assert count(TransformerHead(512, 28, 7)) == 2 * layer + 512 + 29 * 512 + (512 * 512 + 512) + (512 * 7 + 7)
    convolutions = [module for module in CNN3D(28, 7).modules() if isinstance(module, nn.Conv3d)]
    assert [(*conv.weight.shape[:3], conv.stride[0]) for conv in convolutions] == [
        (3, 28, 1, 1),
        (32, 3, 7, 2),
        (64, 32, 3, 2),
        (64, 64, 3, 2),
    ]
    assert ResNet3D(28, 7).body.conv1.weight.shape == (64, 64, 7, 7, 7)
    lstm = LSTMHead(512, 28, 7)
    assert (lstm.lstm.num_layers, lstm.lstm.hidden_size, lstm.classifier[0].in_features) == (2, 128, 28 * 128)
    assert [layer.out_features for layer in Ensemble(4, 64).layers[::2]] == [512, 64, 8, 2]


@pytest.mark.parametrize("channels", [1, 3, 8])
@pytest.mark.parametrize("shape", [(9, 10, 7), (8, 8, 8), (6, 7, 5), (12, 5, 1)])
def test_the_stem_is_the_plain_convolution_even_on_small_volumes(shape, channels):
    stem, frames = choose_hardware("cpu").place(FoldedStem(channels, 2)), torch.randn(16, channels, *shape)
    # Double precision takes PyTorch's reference kernels.
    results = stem(frames).double(), functional.conv3d(frames.double(), stem.weight.double(), stride=2, padding=3)
    torch.testing.assert_close(*results, atol=1e-5, rtol=0)
    torch.testing.assert_close(*(torch.autograd.grad(one.sum(), stem.weight) for one in results), atol=1e-3, rtol=0)


@pytest.mark.parametrize("stride", [1, 2])
@pytest.mark.parametrize("shape", [(9, 10, 7), (4, 3, 3), (1, 12, 5)])
def test_a_narrow_convolution_is_the_plain_one(shape, stride):
    layer, frames = choose_hardware("cpu").place(NarrowConv3d(3, 8, stride)), torch.randn(4, 3, *shape)
    layer.pads_first = True
    results = layer(frames).double(), functional.conv3d(frames.double(), layer.weight.double(), None, stride, 1)
    torch.testing.assert_close(*results, atol=1e-5, rtol=0)
    torch.testing.assert_close(*(torch.autograd.grad(one.sum(), layer.weight) for one in results), atol=1e-3, rtol=0)


@pytest.mark.parametrize(("layers", "heads"), [(1, 4), (2, 1), (3, 2)])
def test_the_transformer_has_the_outputs_gradients_and_attention_of_pytorchs(layers, heads):
    head, series = TransformerHead(16, 5, 3, layers, heads, dropout=0), torch.randn(4, 5, 16, requires_grad=True)
    stock = nn.Sequential(*(nn.TransformerEncoderLayer(16, heads, 16, 0, batch_first=True) for _ in range(layers)))
    stock.load_state_dict(head.layers.state_dict())
    results = head(series), head.classifier(stock(head.tokens(series))[:, 0])
    torch.testing.assert_close(*results)
    torch.testing.assert_close(*(torch.autograd.grad(one.square().sum(), series) for one in results))
    inputs = [stock[:number](head.tokens(series)) for number in range(layers)]
    weights = sum(layer.self_attn(own, own, own)[1][:, 0, 1:] for layer, own in zip(stock, inputs, strict=True))
    torch.testing.assert_close(head.attention(series), weights / weights.sum(dim=1, keepdim=True))


@pytest.mark.parametrize("share", [0.1, 0.5, 0.9])
def test_dropout_drops_its_share_independently_and_keeps_the_mean(share):
    dropout, ones = Dropout(share), torch.ones(333, 301)
    values = dropout(ones)
    assert values.unique().tolist() == pytest.approx([0, 1 / (1 - share)])
    fours = (values.flatten()[:100_000] == 0).float().reshape(-1, 4)
    torch.testing.assert_close(fours.mean(dim=0), torch.full([4], share), atol=0.012, rtol=0)
    torch.testing.assert_close(fours.T.corrcoef(), torch.eye(4), atol=0.03, rtol=0)
    assert not torch.equal(values, dropout(ones)) and torch.equal(dropout.eval()(ones), ones)


def test_coarsening_is_average_pooling():
    frames = torch.randn(2, 3, *SHAPE)
    torch.testing.assert_close(Coarsen(SHAPE, 100)(frames), functional.avg_pool3d(frames, 2, ceil_mode=True))


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("precision", "tolerance"), [("float32", 1e-3), ("auto", 0.15)])
@pytest.mark.parametrize("shape", [(66, 66, 66), (12, 16, 1)])
def test_the_tuned_path_computes_what_stock_float32_does(device, precision, tolerance, shape):
    tuned, frames = ResNet18Encoder(4).eval(), torch.randn(2, 1, *shape)
    options = {"conv1_t_stride": 2, "no_max_pool": True, "bias_downsample": False, "feed_forward": False}
    stock = ResNet("basic", [2] * 4, [4, 8, 16, 32], n_input_channels=1, **options).eval()
    stock.load_state_dict(tuned.resnet.state_dict())
    hardware = choose_hardware(device, precision)
    with hardware.suited_to(hardware.place(tuned), frames.to(device)).autocast():
        output = tuned.eval()(frames.to(device)).float().cpu()
    expected = stock(frames)
    output.square().sum().backward()
    expected.square().sum().backward()
    assert (output - expected).norm() < tolerance / 5 * expected.norm()
    assert (
        tuned.resnet.conv1.weight.grad.cpu() - stock.conv1.weight.grad
    ).norm() < tolerance * stock.conv1.weight.grad.norm()


def test_thin_volumes_keep_to_float32_on_a_cpu():
    hardware, convolution = Hardware(torch.device("cpu"), bfloat16=True), nn.Conv3d(1, 8, 3, stride=2, padding=1)
    assert not hardware.suited_to(convolution, torch.zeros(1, 1, 1, 9, 9)).bfloat16
    assert hardware.suited_to(convolution, torch.zeros(1, 1, 5, 9, 9)).bfloat16


def test_checkpointed_chunks_give_the_same_gradients_and_count_each_chunk_once():
    chunked = AttentionPath(ResNet18Encoder(2), TransformerHead(16, 4, 2, dropout=0), chunk_voxels=4 * 630)
    plain, windows = deepcopy(chunked), torch.randn(2, 4, *SHAPE)
    chunked(windows).sum().backward()
    frames, embeddings = windows.flatten(0, 1)[:, None], torch.zeros(8, 16)
    embeddings[0::2], embeddings[1::2] = plain.encoder(frames[0::2]), plain.encoder(frames[1::2])
    plain.temporal(embeddings.reshape(2, 4, 16)).sum().backward()
    torch.testing.assert_close(
        [p.grad for p in chunked.parameters()], [p.grad for p in plain.parameters()], atol=1e-4, rtol=1e-3
    )
    torch.testing.assert_close(chunked.state_dict(), plain.state_dict())


def test_frozen_trial_blocks_keep_their_weights_and_statistics():
    model = TrialAutoencoder(TrialNetwork(SHAPE, 6))
    model.freeze(2)
    before, optimizer = deepcopy(model.network.blocks.state_dict()), torch.optim.SGD(model.parameters(), 1.0)
    model.train()(torch.randn(4, 6, *SHAPE))["reconstruction_error"].backward()
    optimizer.step()
    changed = {
        name[0] for name, value in model.network.blocks.state_dict().items() if not torch.equal(value, before[name])
    }
    assert changed == {"2"}


def test_the_site_head_pushes_the_network_the_other_way():
    model, trials, sites = (
        TrialAutoencoder(TrialNetwork(SHAPE, 6), n_sites=2),
        torch.randn(4, 6, *SHAPE),
        torch.tensor([0, 1, 0, 1]),
    )
    output, weight = model(trials), model.network.blocks[0][0].weight
    [reversed_] = torch.autograd.grad(functional.cross_entropy(output["site_logits"], sites), weight, retain_graph=True)
    [forward] = torch.autograd.grad(functional.cross_entropy(model.site_head(output["embedding"]), sites), weight)
    torch.testing.assert_close(reversed_, -forward)

"""Temporal models: `(batch, frames, embedding_size)` to class logits."""

import torch
from torch import nn
from torch.nn import functional

from monai_fmri.networks.layers import Dropout


class EncoderLayer(nn.TransformerEncoderLayer):
    """PyTorch's post-norm layer, with its weights and its function, for only the `queries` whose outputs are read."""

    def __init__(self, width: int, heads: int, dropout: float) -> None:
        super().__init__(width, heads, width, dropout, batch_first=True)
        self.dropout = self.dropout1 = self.dropout2 = Dropout(dropout)

    def _projected(self, tokens: torch.Tensor, part: int) -> torch.Tensor:
        """`(batch, heads, tokens, width / heads)`: the queries, the keys or the values."""
        weight, bias = self.self_attn.in_proj_weight.chunk(3)[part], self.self_attn.in_proj_bias.chunk(3)[part]
        return functional.linear(tokens, weight, bias).unflatten(2, [self.self_attn.num_heads, -1]).transpose(1, 2)

    def attention(self, queries: torch.Tensor, tokens: torch.Tensor) -> torch.Tensor:
        """`(batch, heads, queries, tokens)`."""
        scaled = self._projected(queries, 0) * self.self_attn.head_dim**-0.5
        return (scaled @ self._projected(tokens, 1).mT).softmax(dim=3)

    def forward(self, queries: torch.Tensor, tokens: torch.Tensor) -> torch.Tensor:  # type: ignore[override]
        by_head = self.dropout(self.attention(queries, tokens)) @ self._projected(tokens, 2)
        attended = self.norm1(queries + self.dropout(self.self_attn.out_proj(by_head.transpose(1, 2).flatten(2))))
        return self.norm2(attended + self.dropout(self.linear2(self.dropout(self.linear1(attended).relu()))))


class TransformerHead(nn.Module):
    """A post-norm Transformer with learned positions, read out at a pooling token."""

    def __init__(
        self, embedding_size: int, n_frames: int, n_classes: int, layers: int = 2, heads: int = 8, dropout: float = 0.2
    ) -> None:
        super().__init__()
        width = embedding_size
        self.token = nn.Parameter(0.02 * torch.randn(1, 1, width))
        self.positions = nn.Parameter(0.2 * torch.randn(1, n_frames + 1, width))
        self.layers = nn.ModuleList(EncoderLayer(width, heads, dropout) for _ in range(layers))
        self.classifier = nn.Sequential(
            nn.Linear(width, width), nn.Tanh(), nn.Dropout(dropout), nn.Linear(width, n_classes)
        )

    def tokens(self, embeddings: torch.Tensor) -> torch.Tensor:
        return torch.cat([self.token.expand(len(embeddings), -1, -1), embeddings], dim=1) + self.positions

    def forward(self, embeddings: torch.Tensor) -> torch.Tensor:
        tokens = self.tokens(embeddings)
        for number, layer in enumerate(self.layers):
            tokens = layer(tokens[:, :1] if number == len(self.layers) - 1 else tokens, tokens)
        return self.classifier(tokens[:, 0])

    @torch.jit.unused
    def attention(self, embeddings: torch.Tensor) -> torch.Tensor:
        """`(batch, frames)`: the pooling token's attention to each frame, averaged over heads and layers."""
        tokens, weights = self.tokens(embeddings), []
        for layer in self.layers:
            weights.append(layer.attention(tokens[:, :1], tokens)[:, :, 0, 1:].mean(dim=1))  # type: ignore[operator]
            tokens = layer(tokens, tokens)
        mean = torch.stack(weights).mean(dim=0)
        return mean / mean.sum(dim=1, keepdim=True)


class LSTMHead(nn.Module):
    """Two LSTM layers whose states at every frame go to the classifier."""

    def __init__(
        self, embedding_size: int, n_frames: int, n_classes: int, hidden: int = 128, dropout: float = 0.4
    ) -> None:
        super().__init__()
        self.lstm = nn.LSTM(embedding_size, hidden, num_layers=2, dropout=dropout, batch_first=True)
        self.classifier = baseline_classifier(n_frames * hidden, n_classes, dropout)

    def forward(self, embeddings: torch.Tensor) -> torch.Tensor:
        return self.classifier(self.lstm(embeddings)[0].flatten(1))


def baseline_classifier(n_features: int, n_classes: int, dropout: float = 0.0) -> nn.Sequential:
    return nn.Sequential(nn.Linear(n_features, 64), nn.ReLU(), nn.Dropout(dropout), nn.Linear(64, n_classes))

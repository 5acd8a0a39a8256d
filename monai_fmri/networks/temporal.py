"""Temporal models: `(batch, frames, embedding_size)` to class logits."""

import torch
from torch import nn


class TransformerHead(nn.Module):
    """A post-norm Transformer with learned positions, read out at a pooling token."""

    def __init__(
        self, embedding_size: int, n_frames: int, n_classes: int, layers: int = 2, heads: int = 8, dropout: float = 0.2
    ) -> None:
        super().__init__()
        width = embedding_size
        self.token = nn.Parameter(0.02 * torch.randn(1, 1, width))
        self.positions = nn.Parameter(0.2 * torch.randn(1, n_frames + 1, width))
        self.layers = nn.Sequential(
            *(nn.TransformerEncoderLayer(width, heads, width, dropout, batch_first=True) for _ in range(layers))
        )
        self.classifier = nn.Sequential(
            nn.Linear(width, width), nn.Tanh(), nn.Dropout(dropout), nn.Linear(width, n_classes)
        )

    def tokens(self, embeddings: torch.Tensor) -> torch.Tensor:
        return torch.cat([self.token.expand(len(embeddings), -1, -1), embeddings], dim=1) + self.positions

    def forward(self, embeddings: torch.Tensor) -> torch.Tensor:
        return self.classifier(self.layers(self.tokens(embeddings))[:, 0])

    @torch.jit.unused
    def attention(self, embeddings: torch.Tensor) -> torch.Tensor:
        """`(batch, frames)`: the pooling token's attention to each frame, averaged over heads and layers."""
        tokens, weights = self.tokens(embeddings), []
        for layer in self.layers:
            weights.append(layer.self_attn(tokens, tokens, tokens)[1][:, 0, 1:])  # type: ignore[operator]
            tokens = layer(tokens)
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

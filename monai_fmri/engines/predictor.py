"""The evaluation engine."""

from collections.abc import Sequence

import torch
from ignite.engine import Events
from monai.engines import SupervisedEvaluator
from monai.inferers import Inferer
from torch import nn
from torch.utils.data import DataLoader

from monai_fmri import process_group
from monai_fmri.data.datasets import SampleDataset, prediction_loader
from monai_fmri.engines.hardware import Hardware
from monai_fmri.engines.losses import logits_of, prediction_loss


class Predictor(SupervisedEvaluator):
    """MONAI's evaluator, giving every process every sample's output once, in order, with `val_loss` and
    `val_accuracy` computed from them so that all processes agree."""

    def __init__(
        self,
        hardware: Hardware,
        dataset: SampleDataset,
        batch_size: int,
        network: nn.Module,
        inferer: Inferer | None = None,
        val_handlers: Sequence | None = None,
    ) -> None:
        self.hardware, self.dataset, self.batch_size = hardware, dataset, batch_size
        self.own_loader, self.outputs = self._loader(dataset), torch.empty(0)
        super().__init__(
            hardware.device,
            self.own_loader,
            hardware.place(network),
            non_blocking=hardware.is_gpu,
            prepare_batch=dataset.prepare_batch,
            inferer=inferer,
            val_handlers=val_handlers,
            decollate=False,
        )
        self.logger.disabled = True
        self._kept: list[torch.Tensor] = []
        self._n_kept = 0
        self.add_event_handler(Events.ITERATION_COMPLETED, self._keep)

    def _loader(self, dataset: SampleDataset, is_kept: bool = True) -> DataLoader:
        return prediction_loader(dataset, self.batch_size, self.hardware.workers, self.hardware.is_gpu, is_kept)

    def end_workers(self) -> None:
        """They end with their loader. Left to the garbage collector, each would take five seconds to notice."""
        self.own_loader = self.data_loader = self.state.dataloader = self._loader(self.dataset)

    def _keep(self) -> None:
        targets, output = self.state.output["label"], logits_of(self.state.output["pred"])
        batch, start = (targets["index"], targets["label"], output.float()), self._n_kept
        # Small tensors kept from every batch would pin the memory that the large ones have freed between them.
        size = self.state.epoch_length * self.batch_size
        self._kept = self._kept or [torch.empty(size, *part.shape[1:], dtype=part.dtype) for part in batch]
        self._n_kept += len(output)
        for column, part in zip(self._kept, batch, strict=True):
            column[start : self._n_kept] = part

    def _collect(self, loader: DataLoader, epoch: int) -> tuple[torch.Tensor, torch.Tensor]:
        self.data_loader, self.state.epoch_length, self._kept, self._n_kept = loader, len(loader), [], 0
        if len(loader):
            super().run(epoch)
        parts = filter(None, process_group.gather([column[: self._n_kept] for column in self._kept]))
        index, labels, outputs = (torch.cat(column) for column in zip(*parts, strict=True))
        return outputs[index.argsort()], labels[index.argsort()]

    def run(self, global_epoch: int = 1) -> None:  # type: ignore[override]
        if len(self.dataset):
            logits, labels = self._collect(self.own_loader, global_epoch)
            self.outputs = logits
            self.state.metrics["val_loss"] = prediction_loss(logits, labels).item()
            if not labels.is_floating_point():
                self.state.metrics["val_accuracy"] = (logits.argmax(1) == labels).float().mean().item()

    def predict(self, dataset: SampleDataset | None = None) -> torch.Tensor:
        """The network's outputs for its own dataset, or another of the same form."""
        return self._collect(self._loader(self.dataset if dataset is None else dataset, is_kept=False), 1)[0]

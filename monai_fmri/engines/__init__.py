"""What MONAI's Ignite engines lack: trainer, predictor, handlers, losses, hardware and processes."""

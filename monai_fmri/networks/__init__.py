"""Plain torch modules. They know nothing of files or engines, and all compile to TorchScript."""

"""Prepared runs on disk, and the datasets and samplers that read them."""

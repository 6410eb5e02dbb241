"""Runs ops at once: contexts, executors, tensors and variables."""

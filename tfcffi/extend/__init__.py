"""Ops, kernels and graph passes written in Python, and ways to watch and tune the runtime."""

"""Graphs, sessions, functions and shape inference."""

"""Hands each op to the current scope, and builds operators and indexing on that."""

"""Reverse-mode differentiation: the tape, the rules and the checker."""

"""Statuses, dtypes, op definitions, attrs, and conversion between Python and C values."""

"""The `tfcffi` command."""

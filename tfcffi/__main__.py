"""`python -m tfcffi` is the `tfcffi` command."""

from tfcffi.cli.main import main

if __name__ == "__main__":
    raise SystemExit(main())

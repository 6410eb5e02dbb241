"""What the tasks of a joined cluster share."""


class Coordinator:
    """A key-value store and barriers."""

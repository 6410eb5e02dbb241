"""SavedModels and checkpoints."""

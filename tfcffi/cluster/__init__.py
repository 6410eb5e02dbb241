"""Workers, and the contexts that use them, on TensorFlow's own distributed runtime."""

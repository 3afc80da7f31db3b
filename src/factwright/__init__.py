"""Write facts into a language model's weights, round after round, and see what it cost."""

__version__ = "0.1.0"

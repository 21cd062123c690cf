"""The public node classes."""

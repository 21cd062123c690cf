"""Exact statistics for each field of a tree."""

from .description import describe

__all__ = ["describe"]

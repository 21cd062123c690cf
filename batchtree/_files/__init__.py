"""Trees on disk, as safetensors files. docs/files.md specifies the format."""

from .api import load, save

__all__ = ["load", "save"]

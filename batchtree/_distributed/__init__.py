"""The parts of `bt.distributed`: trees as bytes, and the collective calls."""

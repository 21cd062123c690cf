"""The parts of `bt.distributed`: trees as bytes, the collective calls, and joining the ranks."""

"""What the nodes' own constructors and operators need, written against the node protocol."""

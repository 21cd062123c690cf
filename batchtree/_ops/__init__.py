"""The operations, a topic a file. They need the node classes only as types."""

"""How nodes look, as text and as HTML. Written against the node protocol."""

"""Plain Python records in and out, and the specs that describe them."""

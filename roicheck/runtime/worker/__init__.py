"""Running an implementation in a process of its own."""

"""Recording the calls that a model makes, as fixtures."""

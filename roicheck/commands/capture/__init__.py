"""`capture`: recording a model's calls of our operators as fixtures."""

"""Why an output is wrong: where the errors lie, and which known causes reproduce them."""

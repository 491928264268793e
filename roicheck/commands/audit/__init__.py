"""`audit`: finding the node of a model that is wrong."""

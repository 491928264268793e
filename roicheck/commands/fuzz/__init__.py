"""Searching for failing cases, and shrinking them to a size that can be worked by hand."""

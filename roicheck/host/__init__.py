"""The machine that roicheck runs on: its files, and what it is."""

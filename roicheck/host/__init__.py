"""The machine that roicheck runs on: its files, its hardware and its Python imports."""

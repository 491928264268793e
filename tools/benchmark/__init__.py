"""What roicheck's own work costs, always as a ratio of two things that are timed in turns."""

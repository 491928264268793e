"""The types that every other package uses. No module here knows a particular operator."""

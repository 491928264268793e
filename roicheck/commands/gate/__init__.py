"""The CI gate: results judged against waivers, a baseline and an older implementation."""

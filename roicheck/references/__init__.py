"""The three things that a kernel can be held to: a formula, an estimate or another kernel."""

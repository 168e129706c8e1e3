"""`gradient` and its family, and the configs that record a function once and replay it."""

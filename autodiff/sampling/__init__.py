"""The No-U-Turn sampler, its adaptation, and its results."""

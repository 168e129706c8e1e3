"""The fixed kernels that replay any tape. They are compiled once and cached on disk."""

"""The bridge to machine code: compiling, caching, pointers and SIMD. It knows nothing of tapes."""

"""Passes on tapes that have loops. `autodiff.tape.tape.Loop` describes what a loop is."""

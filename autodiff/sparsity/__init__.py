"""Derivatives with few entries: which those are, and how a replay computes only them.

`patterns` finds the entries, from the graph of `dependences` in the linear program. If each is
just a sum of that program's weights, `plain_sums` says so, and no sweep is needed. Otherwise
`colouring` gives one colour to columns or rows that share no entry, and `seeding` makes the colours
the directions of the dual numbers.
"""

"""Log densities: their gradients, their constraints, their shards and their C form."""

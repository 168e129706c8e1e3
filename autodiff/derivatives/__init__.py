"""The public functions: `gradient` and its family, `primitive` and `check_gradient`."""

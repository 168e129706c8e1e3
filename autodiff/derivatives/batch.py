def run_batch(*a):
    raise NotImplementedError


def run_shared(*a):
    raise NotImplementedError

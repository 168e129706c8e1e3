def explain(*a):
    raise NotImplementedError

"""Functions that stored pickles name, as they would name a user's."""


def exp_vjp(w, value, a):
    return (w * value,)

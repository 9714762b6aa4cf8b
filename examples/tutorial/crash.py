"""A job in which one rank meets a bad sample."""

from model import batch, finish, rank, train_on


def load(step):
    if step == 10 and rank == 1:
        raise ValueError("corrupt sample")
    return batch(step)


for step in range(1, 61):
    train_on(load(step))
finish()

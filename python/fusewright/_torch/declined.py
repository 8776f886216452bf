"""How any part of the importer gives up on an op."""


class Declined(Exception):
    """The op must run in PyTorch. The message is the reason that the user reads.

    It is safe at any point of a lowering: the values built so far are unused, and are dropped.
    """

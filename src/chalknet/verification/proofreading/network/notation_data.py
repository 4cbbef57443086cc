"""The part of a notation that proofreading reads: its data, and none of its printing."""

from typing import Protocol

from chalknet.ir.layout import Layout


class NotationData(Protocol):
    """The fields of a notation that proofreading reads. docs/notations.md explains each."""

    @property
    def layout(self) -> Layout: ...

    @property
    def name(self) -> str: ...

    @property
    def mark(self) -> str: ...

    @property
    def input(self) -> str: ...

    @property
    def before(self) -> str: ...

    @property
    def after(self) -> str: ...

    @property
    def weight(self) -> str: ...

    @property
    def matrix(self) -> str: ...

    @property
    def bias(self) -> str: ...

    @property
    def target(self) -> str: ...

    @property
    def last_before(self) -> str: ...

    @property
    def last_after(self) -> str: ...

    @property
    def activation(self) -> str: ...

    @property
    def loss(self) -> str: ...

    @property
    def cost(self) -> str: ...

    @property
    def rate(self) -> str: ...

    @property
    def gradients(self) -> str: ...

    @property
    def first_before(self) -> int: ...
    @property
    def first_after(self) -> int: ...

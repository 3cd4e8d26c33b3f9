"""Showing a script to a person."""


def show(text: str) -> None:
    print(text)

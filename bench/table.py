"""The form of the results."""


def print_row(name: str, *cells: str) -> None:
    print(f"{name:<29}" + "".join(f" {cell:>13}" for cell in cells).rstrip(), flush=True)


def verdict(goal: str, met: bool) -> str:
    return f"{goal} {'met' if met else 'MISSED'}"

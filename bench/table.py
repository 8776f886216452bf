"""The results: printed as they come, and kept for the performance page."""

Table = list[tuple[str, ...]]

TABLES: list[Table] = []


def print_header(title: str, *columns: str) -> None:
    TABLES.append([])
    print_row(title, *columns)


def print_row(name: str, *cells: str) -> None:
    TABLES[-1].append((name, *cells))
    print(f"{name:<29}" + "".join(f" {cell:>15}" for cell in cells).rstrip(), flush=True)


def verdict(goal: str, met: bool) -> str:
    return f"{goal} {'met' if met else 'MISSED'}"

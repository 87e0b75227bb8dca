"""The ids of generated graphs, such as "generated::seed0-000017::native"."""

PREFIX = "generated::"


def graph_label(seed: int, number: int) -> str:
    """All numbers are equally long, so that `-k 000017` selects one graph."""
    return f"{PREFIX}seed{seed}-{number:06}"


def is_generated(label_or_id: str) -> bool:
    """No zoo's label holds "::", and the path of a user's test ends in ".py"."""
    return label_or_id.startswith(PREFIX)

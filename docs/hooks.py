"""Links between the manual and the notebooks are written as they lie in the repository."""

from typing import Any


def on_page_markdown(markdown: str, **_: Any) -> str:
    """In the site, ``notebooks/`` lies inside the manual and not beside it."""
    return markdown.replace("](../notebooks/", "](notebooks/").replace("](../docs/", "](../")

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from factwright.editor import Editor, Fact

__all__ = ["Editor", "Fact"]
__version__ = "0.1.0"


def __getattr__(name: str) -> object:
    """These two bring in torch, which the command line must not wait for."""
    if name not in __all__:
        raise AttributeError(f"module 'factwright' has no attribute {name!r}")
    from factwright import editor

    return getattr(editor, name)

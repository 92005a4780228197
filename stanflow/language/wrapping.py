"""Breaking a long line of code so that it fits in 80 columns."""

from __future__ import annotations

WIDTH = 80
_DEEPEST_ALIGNMENT = 40

type Text = str | Row


class Row:
    """Pieces side by side. With `spaced`, a space or a line break stands between each two."""

    def __init__(self, *pieces: Text, spaced: bool = False) -> None:
        self.pieces = pieces
        self.spaced = spaced
        self.width: int = sum(map(len, pieces)) + spaced * max(len(pieces) - 1, 0)

    def __len__(self) -> int:
        return self.width


def lay_out(text: Text, indent: int | None) -> str:
    """Fill lines, and align each continuation line. With no `indent`, keep to one line."""
    lines = [" " * (indent or 0)]

    def put(piece: Text, margin: int, trailing: int) -> None:
        if isinstance(piece, str):
            lines[-1] += piece
            return
        if piece.spaced:
            column = len(lines[-1])
            margin = column if column <= _DEEPEST_ALIGNMENT else min(margin + 4, column, WIDTH // 2)
        after = piece.width
        for n, part in enumerate(piece.pieces):
            after -= len(part) + (piece.spaced and n > 0)
            unbreakable = 0 if piece.spaced and after else after + trailing
            if piece.spaced and n > 0:
                if indent is not None and len(lines[-1]) + 1 + len(part) + unbreakable > WIDTH:
                    lines.append(" " * margin)
                else:
                    lines[-1] += " "
            put(part, margin, unbreakable if unbreakable < 8 else 0)

    put(text, indent or 0, 0)
    return "\n".join(lines)

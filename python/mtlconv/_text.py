"""Names from a model file, made safe to print."""


def printable(name: str, width: int = 200) -> str:
    """Escape whatever could steer a terminal or break a line, and cut the middle to fit `width`."""
    if len(name) > 2 * width:
        name = name[:width] + name[-width:]
    text = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in name)
    kept = (width - 3) // 2
    return text if len(text) <= width else f"{text[:kept]}...{text[-kept:]}"

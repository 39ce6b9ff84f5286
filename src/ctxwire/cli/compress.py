"""`ctxwire compress`."""

import mimetypes
from typing import Annotated

import typer

from ctxwire.cli.terminal import waiting
from ctxwire.compression.compress import MAX_CHARACTERS, compress
from ctxwire.errors import LimitExceeded


def compress_file(
    file: Annotated[typer.FileBinaryRead, typer.Argument(metavar="FILE", help="The payload, or - for standard input.")],
    budget: Annotated[int, typer.Option(metavar="N", min=0, help="The most tokens to print.")],
    query: Annotated[str, typer.Option(metavar="Q", help="The question that the text must still answer.")] = "",
    content_type: Annotated[
        str | None, typer.Option(metavar="T", help="Such as 'text/csv; charset=cp1252'. Default: by the file's name.")
    ] = None,
    model: Annotated[str | None, typer.Option(metavar="NAME", help="Count tokens as this model does.")] = None,
) -> None:
    """Print a file within a budget of tokens, keeping what bears on the query."""
    payload = file.read(MAX_CHARACTERS + 1)
    if len(payload) > MAX_CHARACTERS:
        raise LimitExceeded(f"{file.name} has more than {MAX_CHARACTERS:,} bytes, which is the limit.")
    guessed, packing = mimetypes.MimeTypes().guess_type(file.name)
    content_type = content_type or (f"application/{packing}" if packing else guessed)
    with waiting("Compressing"):
        result = compress(payload, budget=budget, query=query, content_type=content_type, model=model)
    # Nothing is added, so that the output is within the budget, and a file that fits comes back as it was.
    typer.echo(result.text.encode(), nl=False)
    typer.echo(f"\n{result.original_tokens:,} tokens to {result.tokens:,}", err=True)

import click


@click.command()
def init() -> None: ...
@click.command()
def export() -> None: ...

import click


@click.command()
def fuzz() -> None: ...

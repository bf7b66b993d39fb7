"""`nki-vision demo`."""

from pathlib import Path

import click

from nki_vision import runtime
from nki_vision.cli.output import FIGURE_ENDINGS, FILE, check_writable, save_figure, say


@click.command()
@click.option("-o", "--output", type=FILE, default="demo.png", help="The picture to save.")
def demo(output: Path) -> None:
    """Run two kernels on a photograph, and check them against golden."""
    from nki_vision.bench.demo import run  # matplotlib takes half a second to import.

    check_writable(output, FIGURE_ENDINGS)
    target = runtime.current_target()
    say(f"backend: {runtime.current_backend()}, target: {target.chip.name}, cores: {target.cores}")
    checks, figure = run()
    for check in checks:
        click.echo("\n".join(["", *check.report]))
    save_figure(figure, output)
    say("")
    say(f"picture: {output.absolute()}")
    if not all(check.agrees for check in checks):
        raise click.ClickException(
            "a kernel differs from golden; please report it, with what `nki-vision doctor` prints."
        )

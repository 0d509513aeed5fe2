import re
import subprocess
import sys
from dataclasses import replace

import pytest
from helpers import PROJECT, Pretend, plan_for

from nas import compare
from nas.config.architectures import Template
from nas.config.claims import read_claims
from nas.config.compose import read_settings
from nas.config.settings import AblateSettings, BudgetSettings
from nas.errors import UserError
from nas.run.reading import read_results
from search_spaces import Architecture, Conv, Depthwise, Task, cost, reference
from search_spaces.cost import input_shape, layers

MANUAL = (PROJECT / "docs/spaces.md").read_text().partition("## A family of your own")[2]


@pytest.fixture
def example(tmp_path):
    """The manual's two files."""
    folder = tmp_path / "my family"
    folder.mkdir()
    for language, suffix in (("python", "py"), ("yaml", "yaml")):
        code = re.search(f"```{language}\n(.*?)```", MANUAL, re.DOTALL)[1]
        (folder / f"dilated.{suffix}").write_text(code)
    return folder / "dilated.yaml"


def write(folder, source):
    (folder / "mine.py").write_text(f"from search_spaces import *\n{source}\n")
    return f"{folder / 'mine.py'}:net"


def test_the_manuals_family_is_searched_continued_and_compared(search, example, tmp_path):
    options, run = (
        (f"space={example}", "space.knobs.depth=[1,2]", "search.sampler=default"),
        tmp_path / "run",
    )
    search(Pretend(), *options, "search.trials=4")
    workers = Pretend()
    results = search(workers, *options, "search.trials=6")
    assert (results["space"], len(results["trials"])) == ("dilated", 6)
    against = [verdict["against"] for verdict in results["verdicts"]]
    assert against == ["inception_v3", "inception_v4", "rescaled"]
    for trial in results["trials"]:
        tree, knobs = workers.store.architecture(trial["fingerprint"]), trial["knobs"]
        filters = [n for n, _ in layers(tree.blocks, input_shape(tree)) if isinstance(n, Depthwise)]
        expected = [1, knobs["knobs.dilation"]] * 2 * knobs["knobs.depth"]
        assert [node.dilation for node in filters] == expected

    with Pretend().serving():
        compare.main(f"run={run}", "device=cpu", "compare.seeds=4")
    assert len(read_results(run).comparisons) == 1

    example.with_suffix(".py").unlink()
    program = (  # for a process that has never seen the family
        f"import nas.report; nas.report.main({f'run={run}'!r});"
        f"print(nas.load({str(run / 'export/best')!r}).classes)"
    )
    printed = subprocess.check_output([sys.executable, "-c", program], text=True, cwd=PROJECT)
    assert printed.endswith("['blue', 'green', 'red']\n")


def test_claims_can_be_about_its_knobs(example, tmp_path):
    (tmp_path / "claims.yaml").write_text("far: {variants: {a: {}, b: {knobs.dilation: 4}}}")
    settings = read_settings(AblateSettings, [f"space={example}"])
    assert [c.name for c in read_claims(settings)] == ["auxiliary", "label_smoothing", "batch_norm"]
    (claim,) = read_claims(replace(settings, claims=str(tmp_path / "claims.yaml")))
    assert claim.variants[1].network.fixed == {"knobs.dilation": 4}


def test_a_function_may_apply_the_width_itself(tmp_path):
    name = write(tmp_path, "def net(width, size): return [Conv(size + round(100 * width), 3)]")
    assert reference(name, size=10, width=0.13).blocks == (Conv(23, (3, 3)),)
    fitted = Template(name, {}).realize(Task(10, 1, 2), BudgetSettings(902 * 50, None))
    assert cost(fitted).flops == 902 * 50
    assert Architecture.from_json(fitted.to_json()) == fitted


@pytest.mark.parametrize(
    ("source", "knobs", "message"),
    [
        ("def other(): pass", "", "mine.py has no function net"),
        ("def net(:", "", r"cannot load the family .*mine.py, line 2"),
        ("import nowhere", "", r"No module named 'nowhere' \(mine.py, line 2\)"),
        ("def net(depth): pass", "", "give depth a default"),
        ("def net(): pass", "", "expected a list of nodes, not None"),
        ("def net(): return []", "", "returns no nodes"),
        ("def net(): return [[Conv(8)]]", "", "list is not one of the nodes"),
        ("def net(): return [Conv(8, activation='tanh')]", "", "activation is 'tanh'"),
        ("def net(): return [Residual([Conv(8, stride=2)], 1)]", "", "a residual body turns"),
        ("def net(n=1): return [Conv(8 // n)]", "n: [1, 0]", r"net\(n=0\).*mine.py, line 2"),
        ("def net(n=1): return [Conv(8)]", "m: 2", "unknown knob space.knobs.m; the knobs are n$"),
        ("def net(n=1): return [Conv(8)]", "n: 0.5", "must be a whole number, like its default"),
    ],
)
def test_mistakes_are_named_before_the_search_starts(tmp_path, source, knobs, message):
    write(tmp_path, source)
    (tmp_path / "mine.yaml").write_text(f"family: mine.py:net\nknobs: {{{knobs}}}")
    with pytest.raises(UserError, match=message):
        plan_for(f"space={tmp_path / 'mine.yaml'}", "device=cpu")

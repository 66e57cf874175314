"""What the README and the docs show works as shown. The tutorial has a test of its own.

Snippets of Python are run. Commands get a dry run, which makes every check short of running the
solver; one that needs a machine, or an earlier command's results, is only parsed.
"""

import re
import shlex
import shutil

import pytest

from fabneso_plus.cli.grammar import parse_call
from fabneso_plus.cli.main import main
from fabneso_plus.config.machines import load_machine
from fabneso_plus.config.model import Config
from fabneso_plus.driver.task_spec import load_task
from fabneso_plus.errors import InputError
from fabneso_plus.io.yaml_config import read_yaml, validate_model
from tests.support.pages import PAGES, ROOT, TUTORIAL, extract_blocks, extract_prose

REFERENCE = [page for page in PAGES if page != TUTORIAL]
NEEDS_RESULTS = re.compile(r"within=nroy|results/")
INPUT_FILES = {
    "machines_user.yml": """
        default: {username: someone, project: e123}
        mycluster: {import: slurm, remote: 127.0.0.1, home_path_template: /scratch/$username}
        """,
    "cases.csv": "theta,k_perp,power\n0.9,0.03,1\n",
}


def parametrize_pages(pages):
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.name)


def list_commands(page):
    """Return the arguments of each fabsim command that has no placeholder."""
    block_lines = (
        "\n".join(block.text for block in extract_blocks(page)).replace("\\\n", "").splitlines()
    )
    lines = block_lines + re.findall(r"`([^`\n]+)`", extract_prose(page))
    selected = [line for line in lines if re.match(r"fabsim (?!.*(<\w+>|DIRECTORY))", line)]
    return [shlex.split(line, comments=True)[1:] for line in selected]


def try_command(arguments, configs):
    """`configs` gathers the campaigns' configs, as a dry run leaves no campaign to remember."""
    if any(word.startswith("-") for word in arguments):
        return main(arguments)
    machine, *words = arguments
    call = parse_call(words)
    keywords = {**call.keywords, "machine": load_machine(machine).name}
    options = load_task(call.task).parse(call.positional, keywords)
    if not hasattr(options, "dry_run") or NEEDS_RESULTS.search(" ".join(words)):
        return 0
    extra = [] if options.dry_run else ["dry_run=true"]
    if options.config:
        configs[options.name] = options.config
    else:
        extra.append(f"config={configs[options.name]}")
    return main([machine, ",".join([*words, *extra])])


@parametrize_pages(REFERENCE)
def test_commands_are_accepted(page, workspace, capsys):
    workspace.write_files(INPUT_FILES)
    shutil.copytree(ROOT / "config_files" / "anisotropic_heat", "my_case")
    shutil.copytree("my_case", "SWEEP/first", ignore=shutil.ignore_patterns("*.yml", "*.csv"))
    for block in extract_blocks(page):
        if named := re.match(r"# (\w+\.py)\n", block.text):
            workspace.write_files({named[1]: block.text})
    configs = {}
    for arguments in list_commands(page):
        assert try_command(arguments, configs) == 0, (arguments, capsys.readouterr().err)


def test_invalid_command_is_detected(workspace):
    assert len(list_commands(ROOT / "docs" / "sensitivity.md")) > 3
    assert try_command(["localhost", "pce_analysis:ishigami,order=3"], {}) == 2
    with pytest.raises(InputError):
        try_command(["localhost", "stat:nam=study"], {})


@parametrize_pages([page for page in REFERENCE if "```python" in page.read_text(encoding="utf-8")])
def test_python_snippets_run(page, workspace):
    names = {}
    for block in extract_blocks(page):
        if block.language == "python":
            exec(compile(block.text, page.name, "exec"), names)


@parametrize_pages([page for page in PAGES if "```yaml" in page.read_text(encoding="utf-8")])
def test_settings_are_valid(page, workspace):
    path = workspace.directory / "machines_user.yml"
    for block in (block for block in extract_blocks(page) if block.language == "yaml"):
        path.write_text(block.text, encoding="utf-8")
        settings = read_yaml(path)
        if settings.keys().isdisjoint(Config.model_fields):
            path.write_text(f"default: {{username: someone}}\n{block.text}", encoding="utf-8")
            assert [load_machine(name) for name in settings]
            continue
        config = validate_model(Config, settings | {"directory": workspace.directory}, page)
        if config.state_space:
            config.require_state_space()


def list_anchors(page):
    headings = re.findall(r"^#+ (.*)", extract_prose(page), re.M)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@parametrize_pages(PAGES)
def test_links_resolve(page):
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", extract_prose(page)):
        target = page.parent / name if name else page
        assert target.exists(), name
        assert not anchor or anchor in list_anchors(target), f"{name}#{anchor}"

"""Help generated from the task definitions."""

import inspect

import pytest

import fabneso_plus
from fabneso_plus.cli.main import main
from fabneso_plus.tasks import list_task_names


@pytest.mark.parametrize("name", list_task_names())
def test_task_has_help_and_python_function(name, capsys):
    assert main([name, "--help"]) == main(["-l", "tasks"]) == 0
    function = getattr(fabneso_plus, name)
    assert capsys.readouterr().out.count(function.__doc__.splitlines()[0]) == 2
    assert "machine" in inspect.signature(function).parameters

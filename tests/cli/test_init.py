import tomllib

from typer.testing import CliRunner

from proxy.cli.main import COMMANDS, app_with
from tests.support.components import ROOT


def spendgate(*arguments):
    return CliRunner().invoke(app_with(COMMANDS), arguments)


def test_the_version_is_the_packages():
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    result = spendgate("--version")
    assert (result.exit_code, result.stdout) == (0, f"spendgate {version}\n")


def test_init_writes_a_valid_file_and_never_replaces_one(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    mine = tmp_path / "quotas.yaml"
    assert "spendgate serve --config quotas.yaml" in spendgate("init").stdout
    assert not mine.is_symlink()
    assert spendgate("check", "quotas.yaml").exit_code == 0
    mine.write_text("# mine")
    for again in (spendgate("init"), spendgate("init", ".")):
        assert again.exit_code == 1 and "exists already" in again.stderr
    assert mine.read_text() == "# mine"
    assert "can't write absent/q.yaml: No such file" in spendgate("init", "absent/q.yaml").stderr

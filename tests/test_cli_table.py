import json

from running import INPUTS, stave


def test_the_command_prints_one_table_and_works_out_what_that_needs(tmp_path):
    lyons = INPUTS / "lyons.yaml"
    run = stave("combine", lyons, "-m", "chi2", "--table", "weights")
    assert run.exit_code == 0 and run.stdout.startswith("Weights") and "Results" not in run.stdout
    run = stave("combine", lyons, "-m", "chi2", "--table", "results", "--format", "json")
    assert [row["method"] for row in json.loads(run.stdout)["results"]] == ["chi2"]
    wrong = stave("combine", lyons, "-m", "chi2", "--table", "nuisances2", "-o", tmp_path / "table.tex")
    assert wrong.exit_code == 2 and "weights" in wrong.stderr and not list(tmp_path.iterdir())
    assert "one combination" in stave("combine", lyons, INPUTS / "five.yaml", "--table", "results").stderr

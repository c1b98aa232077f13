"""A user's own class, starting from the example in docs/models.md."""

import re
from pathlib import Path

import pytest

import mobility
from mobility import MobilityError
from mobility.tasks.next_location.samples import Histories
from mobility.tasks.next_location.windows import Windows

PAGE = (Path(__file__).parents[3] / "docs/models.md").read_text()
EXAMPLE = re.search(r"```python\n(# my_file\.py\n.*?)```", PAGE, re.DOTALL)[1]
NAN_WHEN_ASKED = """
class MyNet(MyNet):
    def forward(self, batch):
        return super().forward(batch) * (1 if self.training else torch.nan)
"""


def test_the_example_is_trained_again_after_an_edit_and_served_without_its_file(
    copy_of_prepared, city_visits, tmp_path
):
    file = tmp_path / "my_file.py"
    file.write_text(EXAMPLE)
    project = copy_of_prepared(f"model={file}:MyNet", "model.options.width=48", "model.epochs=4")

    def run_id():
        project.train()
        return project.tables.facts("predictions")["run_id"]

    first = run_id()
    assert run_id() == first
    file.write_text(EXAMPLE + "# edited\n")
    assert run_id() != first
    assert next(iter(project.train()["models"].values()))["acc@1"] > 0.4

    file.unlink()
    served = project.model()
    assert served.get_raw_model().model.network.place.embedding_dim == 48
    assert len(served.predict(city_visits[["user_id", "started_at", "lon", "lat"]])) == 5 * 24


def test_the_page_lists_the_batchs_fields(city_model, prepared):
    model = city_model("model=rnn", "model.width=32", "model.epochs=4").model
    histories = Histories.of_table(prepared.tables.read("visits"), prepared.config.timezone, model.places)
    batch = Windows(model, histories).batch(histories.samples("train")[:8])
    listed = dict(re.findall(r"^\| `(\w+)` \| (\[batch.*?\]) \|", PAGE, re.MULTILINE))
    assert listed == {name: "[batch]" if x.ndim == 1 else "[batch, steps]" for name, x in batch.items()}


@pytest.mark.parametrize(
    ("source", "complaint"),
    [
        (None, "There is no file"),
        (EXAMPLE.replace("MyNet", "Other"), "is not a class that extends torch.nn.Module"),
        (
            EXAMPLE.replace("import torch\n", "import a_file_beside_it\n"),
            "No module named 'a_file_beside_it'",
        ),
        (EXAMPLE + "def (", "cannot be loaded"),
        (EXAMPLE.replace("categories, width", "width"), "must take places, users and categories"),
        (EXAMPLE.replace("width, places)", "width, 7)"), r"returned \[\d+, 7\]"),
        (EXAMPLE + NAN_WHEN_ASKED, "scores that are not numbers"),
    ],
    ids=["no file", "no class", "an import", "syntax", "arguments", "shape", "nan"],
)
def test_a_faulty_model_is_told_what_to_mend(prepared, city, train_on, tmp_path, source, complaint):
    if source:
        (tmp_path / "my_file.py").write_text(source)
    with pytest.raises(MobilityError, match=complaint):
        train_on(mobility.open(city, f"model={tmp_path}/my_file.py:MyNet"))


def test_an_unknown_name_gets_the_choices(city):
    with pytest.raises(MobilityError, match=r"habit, remvl, .* my_file\.py:MyNet"):
        mobility.open(city, "model=my_file.py")

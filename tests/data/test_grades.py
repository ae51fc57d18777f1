import numpy as np
import pytest
from PIL import Image

import capsx
from capsx.core import Ordinal
from capsx.data.labels.grades import order_of_names
from capsx.data.matching import for_model


@pytest.mark.parametrize(
    "order",
    [
        "-1,0,1",
        "8,9,10",
        "0.5,1,1.5",
        "grade 8,Grade 9,grade 10",
        "normal,stage 1,stage 2",
        "0 - none,1 - mild,2 - bad",
        "0-9,10-19,20-29",
        "IV,V,VI,VII,VIII,IX",
        "stage_0,stage_I,stage_II",
        "No_DR,Mild,Moderate,Severe,Proliferate_DR",
        "NonDemented,VeryMildDemented,MildDemented,ModerateDemented",
        "normal,benign,malignant",
        "very low,low,medium,high",
    ],
)
def test_names_that_settle_their_order(order):
    names = order.split(",")
    assert order_of_names(sorted(names)) == order_of_names(names[::-1]) == names


@pytest.mark.parametrize(
    "names",
    [
        *(
            "cat,dog",
            "mild,severe,ungradable",
            "T1,N2",
            "5 mm,2 cm",
            "2a,2b",
            "normal,grade 0,grade 1",
        ),
        *(
            "mild acne,moderate rash",
            "mild acne,severe rash",
            "3+4,4+3",
            "<5,5",
            "A,B,C",
            "0,1,2,9",
            "-1,0,1,2",
            "I,II,IV",
        ),
    ],
)
def test_names_that_do_not(names):
    with pytest.raises(capsx.CapsxError, match="classes="):
        order_of_names(names.split(","))


def graded(folder, labels, **options):
    np.savez(folder / "set.npz", x=np.full((len(labels), 28, 28), 200, np.uint8), y=labels)
    return capsx.dataset(folder / "set.npz", task="ordinal", **options)


def grades_of(task, data):
    return [task.grades(data.classes)[label] for label in data.labels]


def test_the_order_is_the_users_or_that_of_the_names(tmp_path):
    data = graded(tmp_path, ["severe", "none", "mild"])
    assert grades_of(data.task, data) == [2, 0, 1]
    data = graded(tmp_path, ["severe", "none", "mild"], classes="severe+mild+none")
    assert grades_of(data.task, data) == [0, 2, 1]


def test_grades_keep_their_distance_under_a_models_names(tmp_path):
    model = capsx.build("cnn", (1, 28, 28), 3, preset="tiny")
    model.classes, model.task = ["Mild", "None", "Severe"], Ordinal(("None", "Mild", "Severe"))
    data = for_model(graded(tmp_path, ["severe", "none"]), model)
    assert grades_of(model.task.on_data(data.task), data) == [2, 0]


def test_a_listing_may_have_none_or_lack_a_grade(tmp_path):
    for name in "abc":
        Image.new("L", (4, 4), 100).save(tmp_path / f"{name}.png")
    for labels, classes, grades in [
        (("severe", "None", "mild"), None, [2, 0, 1]),
        ((3, 0, 1), "0+1+2+3", [3, 0, 1]),
        ((1, -1, 0), "0+1", [1, 0]),
    ]:
        rows = [f"{name}.png,{label}" for name, label in zip("abc", labels, strict=True)]
        (tmp_path / "list.csv").write_text("\n".join(["file,grade", *rows]))
        data = capsx.dataset(tmp_path / "list.csv", task="ordinal", classes=classes)
        assert grades_of(data.task, data) == grades


def test_a_registered_data_set_takes_an_order():
    data = capsx.dataset("digits:task=ordinal,classes=9+8+7+6+5+4+3+2+1+0", limit=20)
    assert grades_of(data.task, data) == (9 - data.labels).tolist()

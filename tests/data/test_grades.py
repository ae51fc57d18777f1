import numpy as np
import pytest

import capsx
from capsx.core import Ordinal
from capsx.data.labels.grades import order_of_names
from capsx.data.matching import for_model


@pytest.mark.parametrize(
    "order",
    [
        "-1,0,2,10",
        "0.5,1,1.5",
        "grade 1,Grade 2,grade 10",
        "normal,stage 1,stage 2",
        "0 - none,1 - mild,2 - bad",
        "0-9,10-19,20-29",
        "I,II,IV,V,IX",
        "stage_0,stage_I,stage_IV",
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
        *("mild acne,moderate rash", "mild acne,severe rash", "3+4,4+3", "<5,5", "A,B,C"),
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
    model = capsx.build("cnn", (1, 28, 28), 3)
    model.classes, model.task = ["Mild", "None", "Severe"], Ordinal(("None", "Mild", "Severe"))
    data = for_model(graded(tmp_path, ["severe", "none"]), model)
    assert grades_of(model.task.on_data(data.task), data) == [2, 0]

"""The rule behind a conclusion, on given values, and its interval against scipy."""

import numpy as np
import pytest
import torch
from scipy import stats
from support.made_up_runs import made_up, subject

import capsx
from capsx.core import Explainer
from capsx.runner.results.records import Record
from capsx.stats.means import effective_size, simultaneous

GAIN, CHECK, CLASS_CHECK = "relevance-gain", "model-sensitivity", "class-sensitivity"
METRICS = (GAIN, CHECK, CLASS_CHECK)


def gains(seed, mean, spread=0.05, images=60):
    """Values with exactly this mean and deviation."""
    noise = np.random.default_rng(seed).normal(size=images)
    return mean + spread * (noise - noise.mean()) / noise.std(ddof=1)


CONTROLS = {"random": gains(100, 0.0), "ink": gains(101, 0.2)}


def concluded(values, checks=None, metrics=METRICS, images=range(60), **about_model):
    """`values` has each explainer's gains, or None if it fails. `checks` has its sanity value."""

    def value(model, explainer, metric, index):
        if metric == CLASS_CHECK:
            return 0.1
        if metric == CHECK:
            return (checks or {}).get(explainer, 0.1)
        return None if values[explainer] is None else values[explainer][index]

    (found,) = made_up([subject("dr", images, **about_model)], values, metrics, value).conclusions
    return found


@pytest.mark.parametrize("comparisons", [1, 4, 21])
def test_the_interval_is_a_paired_t_tests_at_bonferronis_level(comparisons):
    first, second = np.random.default_rng(0).normal(size=(2, 30))
    expected = stats.ttest_rel(first, second).confidence_interval(1 - 0.05 / comparisons)
    found = simultaneous(first - second, np.arange(30) % 3, comparisons)
    assert (found.low, found.high) == pytest.approx((expected.low, expected.high))


@pytest.mark.parametrize("counts", [(10, 10, 10), (40, 10, 4), (28, 1, 1)])
def test_of_twenty_useless_explainers_one_seldom_leads_by_luck(counts):
    labels, generator = np.repeat(range(3), counts), np.random.default_rng(0)
    trials = 200
    lucky = uncorrected = 0
    for _ in range(trials):
        leads = generator.normal(size=(20, len(labels)))
        best = max(leads, key=lambda lead: np.mean([lead[labels == c].mean() for c in range(3)]))
        lucky += simultaneous(best, labels, 20).low > 0
        uncorrected += simultaneous(best, labels, 1).low > 0
    assert lucky <= 0.05 * trials and lucky < uncorrected


def test_uneven_classes_count_as_fewer_images():
    assert effective_size(np.arange(30) % 3) == 30
    assert effective_size(np.repeat([0, 1], [98, 2])) == pytest.approx(4 / (1 / 98 + 1 / 2))


def test_the_best_explainer_is_recommended_over_the_best_control():
    values = {"fair": gains(1, 0.3), "best": gains(2, 0.5), "poor": gains(3, 0.1), **CONTROLS}
    found = concluded(values)
    assert (found.outcome, found.explainer, found.tied) == ("recommended", "best", [])
    assert (found.trust, found.images, found.best_control) == ("firm", 60, "ink")
    expected = stats.ttest_rel(values["best"], values["ink"]).confidence_interval(1 - 0.05 / 3)
    assert (found.lead.mean, found.lead.low, found.lead.high) == pytest.approx((0.3, *expected))
    for words in ("Use best.", "60 images", "guess, ink,", "3 comparisons", f"checks {CHECK}"):
        assert words in str(found)


def test_a_lead_that_holds_alone_falls_among_many_comparisons():
    slight = {"slight": CONTROLS["ink"] + gains(1, 0.015), **CONTROLS}  # t is 2.3
    assert concluded(slight).explainer == "slight"
    found = concluded(slight | {f"poor{seed}": gains(seed, 0.0) for seed in range(9)})
    assert (found.headline, found.explainer) == ("None beats the controls.", None)
    assert found.trust == "tentative"
    assert found.cautions == ["More images could still show a lead for slight."]


def test_none_beats_the_controls_can_be_firm():
    found = concluded({"poor": gains(1, 0.1), **CONTROLS})
    assert (found.outcome, found.trust) == ("none beats the controls", "firm")
    assert found.lead.mean == pytest.approx(-0.1) and "guess, ink," in str(found)


@pytest.mark.parametrize(
    ("mean", "lent", "beats", "headline"),
    [
        (0.5, 0.3, (True, True), "Use a."),
        (0.2, 0.0, (False, True), "None beats the best fixed guess, but a beats another image's"),
        (0.5, 0.5, (True, False), "a beats the best fixed guess, but not another image's map."),
        (0.1, 0.1, (False, False), "None beats the controls."),
    ],
)
def test_a_fixed_guess_and_another_images_map_are_two_bars(mean, lent, beats, headline):
    values = {"a": gains(1, mean), "poor": gains(2, -1), **CONTROLS, "borrowed": gains(3, lent)}
    found = concluded(values)
    assert (found.beats_fixed_guess, found.beats_borrowed) == beats and headline in found.headline
    assert (found.explainer == "a") == all(beats) and found.best_control == "ink"
    for control, lead in (("ink", found.lead), ("borrowed", found.lead_over_borrowed)):
        expected = stats.ttest_rel(values["a"], values[control]).confidence_interval(1 - 0.05 / 2)
        assert (lead.low, lead.high) == pytest.approx(tuple(expected), abs=1e-6)
        assert f"[{lead.low:.3f}, {lead.high:.3f}]" in str(found)


@pytest.mark.parametrize("lent", [0, 9])
def test_too_few_borrowed_maps_are_a_caution_and_no_bar(lent):
    borrowed = np.where(np.arange(60) < lent, 0.9, np.nan)
    found = concluded({"good": gains(1, 0.6), **CONTROLS, "borrowed": borrowed})
    assert (found.explainer, found.trust, found.beats_borrowed) == ("good", "tentative", None)
    assert "No explainer was compared with another image's map" in found.cautions[0]


def test_a_copy_of_the_best_control_does_not_beat_it():
    assert concluded({"copy": CONTROLS["ink"] + 1e-7, **CONTROLS}).explainer is None


def test_a_failed_sanity_check_disqualifies():
    values = {"blind": gains(1, 0.6), "honest": gains(2, 0.4), **CONTROLS}
    found = concluded(values, {"blind": 0.81, "honest": 0.79})
    assert found.explainer == "honest" and "Although blind beats" in str(found)
    found = concluded(values, {"blind": 0.9, "honest": 0.9})
    assert (found.outcome, found.explainer) == ("none passes the sanity checks", None)


def test_ties_are_named_and_copies_are_one_comparison():
    best = gains(1, 0.5)
    found = concluded({"a": best, "copy": best, "near": gains(2, 0.495), **CONTROLS})
    assert (found.explainer, found.same, found.tied) == ("a", ["copy"], ["near"])
    assert "corrected for 2 comparisons" in str(found)


@pytest.mark.parametrize(
    ("changes", "caution"),
    [
        ({"group_ids": [index % 15 for index in range(60)]}, "15 independent units are few."),
        ({"images": range(27)}, "27 images are few."),
        ({"images": [*range(0, 60, 3), *range(1, 60, 3), 2]}, "count as 8."),
        ({"images": [*range(0, 60, 3), *range(1, 60, 3)]}, "No image of the class 'normal'"),
        ({"never_predicted": ["normal"]}, "never predicts the class 'normal'"),
    ],
)
def test_what_weakens_a_conclusion_makes_it_tentative(changes, caution):
    found = concluded({"good": gains(1, 0.6), **CONTROLS}, **changes)
    assert (found.explainer, found.trust) == ("good", "tentative")
    assert len(found.cautions) == 1 and caution in found.cautions[0]


def test_a_failed_rival_or_control_is_a_caution():
    found = concluded({"good": gains(1, 0.6), "rival": None, **CONTROLS, "centre": None})
    assert (found.explainer, found.trust) == ("good", "tentative")
    assert "Scoring failed for rival and centre" in str(found)


@pytest.mark.parametrize(
    ("changes", "outcome", "advice"),
    [
        ({"metrics": ["insertion"]}, "no deciding metric", "Add the metric relevance-gain"),
        ({"metrics": [GAIN]}, "sanity checks missing", f"metrics {CHECK} and {CLASS_CHECK},"),
        ({"metrics": [GAIN, CHECK]}, "sanity checks missing", f"Add the metric {CLASS_CHECK},"),
        ({"checks": {"good": None}}, "sanity checks missing", f"{CHECK} has no score for good"),
        ({"unmet": {CHECK: "it has no weights"}}, "sanity checks missing", "it has no weights"),
        ({"group_ids": [index % 9 for index in range(60)]}, "too few images", "9 independent"),
        ({"near_chance": True}, "model near chance", "cannot be told from it"),
        ({"images": range(9)}, "too few images", "at least 10"),
        ({"balanced_accuracy": 0.34}, "model near chance", "balanced accuracy 34.0%"),
        ({"values": CONTROLS}, "not scored", "only controls"),
        ({"values": {"good": None, **CONTROLS}}, "not scored", "No explainer has a score"),
        ({"values": {"good": gains(1, 0.6), "ink": None}}, "not scored", "No control has a score"),
    ],
)
def test_a_run_that_cannot_conclude_says_why(changes, outcome, advice):
    found = concluded(**{"values": {"good": gains(1, 0.6), **CONTROLS}} | changes)
    assert (found.outcome, found.explainer, found.trust) == (outcome, None, None)
    assert advice in str(found)


def test_a_lead_is_a_t_test_of_the_patients_means():
    patients = np.arange(60) % 12
    values = {"lucky": CONTROLS["ink"] + gains(1, 0.02, images=12)[patients], **CONTROLS}
    assert concluded(values).explainer == "lucky"
    found = concluded(values, group_ids=patients.tolist())
    expected = stats.ttest_1samp(gains(1, 0.02, images=12), 0).confidence_interval()
    assert (found.lead.low, found.lead.high) == pytest.approx(tuple(expected), abs=1e-6)
    assert (found.outcome, found.images, found.units) == ("none beats the controls", 60, 12)


@pytest.mark.parametrize("has_answers", [True, False])
@pytest.mark.parametrize(("count", "is_near"), [(20, True), (400, False)])
def test_an_older_folder_is_near_chance_by_its_sample(count, is_near, has_answers):
    places = torch.arange(count)
    answers = Record({"labels": places % 2, "correct": places < 0.65 * count})
    model = subject("dr", [0, 1], accuracy=0.65, balanced_accuracy=0.65, majority_share=0.5)
    model.classes, model.images, model.answers = ["a", "b"], count, "answers" * has_answers
    results = made_up([model], ["a", "ink"], METRICS, lambda *_: 0.1, files={"answers": answers})
    assert (results.conclusions[0].outcome == "model near chance") == is_near


@pytest.mark.parametrize(
    ("explainer", "metric", "outcome"),
    [("ink", GAIN, "not scored"), ("good", CHECK, "sanity checks missing")],
)
def test_nothing_is_recommended_while_a_control_or_a_check_is_pending(explainer, metric, outcome):
    scores = {"good": gains(1, 0.6), **CONTROLS}
    results = made_up([subject("dr", range(60))], scores, METRICS, lambda *c: scores[c[1]][c[3]])
    (cell,) = (c for c in results.cells if (c.explainer.key, c.metric.key) == (explainer, metric))
    cell.status = "pending"
    (found,) = results.conclusions
    assert found.outcome == outcome and "the run is not finished" in str(found)


@pytest.mark.filterwarnings("ignore:.*probe images")
def test_explainers_that_never_look_at_the_model_fail_its_check(model, tmp_path, no_figures):
    own = torch.Generator().manual_seed(0)  # which no rerun sets back

    def own_noise(batch):
        return torch.rand(batch.images[:, 0].shape, generator=own)

    class Blind(Explainer):
        def __init__(self, mixed: str = "nothing"):
            self.mixed = mixed

        def attribute(self, model, batch):
            image = batch.images[:, 0]
            is_trained = torch.equal(next(model.parameters()), trained)
            stripes = torch.sin(torch.arange(28) * (1 + batch.targets[:, None, None]))
            return {
                "nothing": image.clone(),
                "target": image * (1.2 + stripes),
                "seeded": image + batch.rand(28, 28),
                "own": image * own_noise(batch) ** 4,
                "own-and-target": image * own_noise(batch) * (1.2 + stripes),
                "constant": image if is_trained else torch.ones_like(image),
            }[self.mixed]

    class Honest(Explainer):
        def attribute(self, model, batch):
            maps = capsx.explain(model, batch.images, "vote-map", batch.targets).maps
            return maps + 0.05 * own_noise(batch)

    trained = next(model.parameters())
    capsx.register("explainer", "blind", Blind)
    capsx.register("explainer", "honest", Honest)
    kinds = ["nothing", "target", "seeded", "own", "own-and-target", "constant"]
    explainers = [*(f"blind:mixed={kind}" for kind in kinds), "honest"]
    results = capsx.benchmark(
        out=tmp_path, models=[model], explainers=explainers, metrics=METRICS, limit=20
    )
    checks = {c.explainer.label: c for c in results.cells if c.metric.label == CHECK}
    # A map that is blank under every randomised model cannot be compared, so it does not pass.
    assert checks.pop("blind:mixed=constant").status == "n/a"
    assert [label for label, cell in checks.items() if not cell.fails_check] == [
        "honest",
        "borrowed",
    ]
    assert checks["blind:mixed=own"].mean < 0.8 and checks["honest"].is_unsteady
    assert "honest beats the best fixed guess" in results.conclusions[0].headline


def test_a_control_that_never_changes_is_no_bar_for_steadiness():
    def value(model, explainer, metric, index):
        return 0.0 if explainer == "centre" else 0.1 + index / 1000

    metrics = ["max-sensitivity", "deletion"]
    results = made_up([subject("dr", range(12))], ["cam", "centre", "ink"], metrics, value)
    verdicts = {row["metric"]: row["verdict"] for row in results.rows if row["explainer"] == "cam"}
    assert verdicts == {"max-sensitivity": None, "deletion": "worse"}


def test_only_an_explainer_that_picks_another_has_a_chosen_method(checkpoint, tmp_path, no_figures):
    results = capsx.benchmark(
        out=tmp_path,
        models=[checkpoint],
        explainers=["auto", "saliency"],
        metrics=["relevance-gain"],
        limit=10,
    )
    chosen = {cell.explainer.label: cell.chosen_method for cell in results.cells}
    assert chosen.pop("auto") == "vote-map"
    assert set(chosen.values()) == {""} and "saliency" in chosen

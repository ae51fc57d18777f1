"""The intervals and tests that a run used."""

from collections.abc import Collection

from capsx.drawing.paper.methods import Words, cite

_INTERVALS = {
    "mean_average_precision": (
        "That of an average precision is Wilson's on the effective number of positives, and those "
        "of the mean AUC and the mean average precision combine the classes' with their correlations. "
    ),
    "kappa": (
        "Kappa has quadratic weights. It and the mean absolute error have gamma intervals with a "
        "cluster-robust variance. "
    ),
}


def interval_words(has_auc: bool = True, figures: Collection[str] = ()) -> Words:
    """`figures` are the names of the task's own."""
    words: Words = ["Intervals are at the 95% level and count independent units. Those of "]
    words += ["accuracies rest on Wilson's", cite("statistic wilson")]
    if has_auc:
        words += [", and those of AUCs are score intervals", cite("statistic auc")]
    return [*words, ". ", *(text for name, text in _INTERVALS.items() if name in figures)]


def paired_test_words(has_groups: bool, has_auc: bool, noun: str = "image") -> Words:
    words: Words = [f"Models were compared on the same {noun}s, with two-sided tests. Accuracies "]
    if has_groups:
        words.append("and balanced accuracies were compared by a sign-flip test over the units")
    else:
        words += ["were compared by McNemar's exact test", cite("statistic mcnemar")]
        words.append(", balanced accuracies by a sign-flip test")
    if has_auc:
        words += [", and AUCs by DeLong's test", cite("statistic delong")]
    if has_auc and has_groups:
        words += [" with each unit's terms summed", cite("statistic clustered auc")]
    words += [". The intervals of differences in accuracy rest on Bonett and Price's"]
    words.append(cite("statistic paired shares"))
    return [*words, ". The tests do not allow for the variation between trainings. "]

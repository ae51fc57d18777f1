from capsx import testing


def test_router():
    testing.check_router("max-min")


def test_explainer():
    testing.check_explainer("capsule-length")


def test_metric():
    testing.check_metric("lit-area")


def test_analysis():
    testing.check_analysis("mirror")

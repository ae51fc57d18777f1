"""A benchmark in three stages, each of which returns a value.

1. `plan` checks a grid and returns a `Plan`. It writes nothing.
2. `execute` does the work that the run folder lacks, here or on Ray, and returns a `Manifest`.
3. `results` reads the stored work that a manifest points at, and returns `Results`.

An *experiment* is one model on one data set; run.json calls it a subject. A *cell* is one
experiment, explainer and metric. A *shard* is a group of an experiment's images that are stored
together. A task scores enough shards to fill a batch. With folds, an experiment has a model for each
fold. They are executed apart, and pooled in the manifest.
"""

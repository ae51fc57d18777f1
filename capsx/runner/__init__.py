"""A benchmark in three stages, each of which returns a value.

1. `plan` checks a grid and returns a `Plan`. It writes nothing.
2. `execute` does the work that the run folder lacks, here or on Ray, and returns a `Manifest`.
3. `results` reads the stored work that a manifest points at, and returns `Results`.

A *subject* is one model on one data set. A *cell* is one subject, explainer and metric. A *shard*
is a group of a subject's images that are stored together. A task scores enough shards to fill a batch.
With folds, a subject has a model for each fold. They are executed apart, and pooled in the manifest.
"""

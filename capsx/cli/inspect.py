"""capsx inspect"""

from typing import Annotated

from typer import Exit, Option

from capsx.cli import options


def inspect(
    model: options.ModelOrFolds,
    out: options.OutFolder,
    dataset: options.DatasetName = "digits",
    data_root: options.DataRoot = None,
    task: options.TaskName = None,
    labelled: options.Labelled = True,
    masks: options.Masks = None,
    split: options.StudiedSplit = None,
    limit: Annotated[int | None, Option(help="Score at most this many images.")] = None,
    analysis: Annotated[
        list[str] | None,
        Option(help="Run only this one, as NAME or NAME:key=value. Repeat it. [default: all]"),
    ] = None,
    duplicates: options.Duplicates = True,
    evidence: Annotated[
        bool, Option(help="Group the places that the model looks at, and name likely shortcuts.")
    ] = True,
    routing: Annotated[
        bool, Option(help="Measure routing, viewpoints and reconstructions.")
    ] = True,
    viewpoint_images: Annotated[int, Option(help="The viewpoint test's sample; 0 for none.")] = 300,
    tree_image: Annotated[
        int | None, Option(help="The index of the image whose parse tree is drawn.")
    ] = None,
    capsule_types: Annotated[
        bool, Option(help="Show the images that excite each type of capsule most.")
    ] = True,
    dimensions: Annotated[
        bool, Option(help="Show what each dimension of a class capsule encodes.")
    ] = True,
    robustness: Annotated[
        bool, Option(help="Measure accuracy under noise, blur, lower contrast and rotation.")
    ] = True,
    robustness_images: Annotated[
        int | None,
        Option(help="The sample for that and for the shortcut test. [default: 300 to 1,000]"),
    ] = None,
    shortcut: Annotated[
        str | None,
        Option(
            metavar="FILE",
            help="Count the predictions that this stamp changes. Give it at the scale of the images' files.",
        ),
    ] = None,
    shortcut_region: Annotated[
        str | None,
        Option(
            metavar="LEFT,TOP,RIGHT,BOTTOM",
            help="In shares of the image: where the stamp is put or, with no stamp, what is hidden.",
        ),
    ] = None,
    weights: options.Weights = None,
    device: options.Device = "auto",
    seed: options.Seed = 0,
    pixel_range: options.PixelRange = None,
    include_seen: options.IncludeSeen = False,
    format: options.PaperFormat = options.Format.png,
) -> None:
    """Measure a model class by class, show what it has learnt, and name likely shortcuts."""
    from capsx.study.inspection.inspecting import inspect as run
    from capsx.study.opening import open_study

    opened, data = open_study(
        model[0] if len(model) == 1 else model,
        dataset,
        weights=weights,
        device=device,
        split=split,
        limit=limit,
        seed=seed,
        root=data_root,
        labelled=labelled,
        masks=masks,
        pixel_range=pixel_range,
        task=task,
    )
    inspection = run(
        opened,
        data,
        out,
        analyses=analysis or None,
        duplicates=duplicates,
        evidence=evidence,
        routing=routing,
        viewpoint_images=viewpoint_images,
        tree_image=tree_image,
        capsule_types=capsule_types,
        dimensions=dimensions,
        robustness=robustness,
        robustness_images=robustness_images,
        shortcut=shortcut,
        shortcut_region=shortcut_region,
        seed=seed,
        include_seen=include_seen,
        format=format.value,
    )
    print(*inspection.printed_lines, f"Report: {out / 'report.html'}", sep="\n")
    if inspection.failed:
        raise Exit(1)

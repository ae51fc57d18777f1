"""How a section names the images on which it was measured."""


def sample(images: int, of_images: int) -> str:
    if images == of_images:
        return "the 1 image" if images == 1 else f"all {images:,} images"
    return (
        f"a seeded sample of {images:,} of the {of_images:,} images, with the classes in proportion"
    )

"""Where the cells of a model's grids lie on the image: following them, and drawing them there."""

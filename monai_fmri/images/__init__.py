"""Image files, voxel grids and signal cleaning, on plain arrays."""

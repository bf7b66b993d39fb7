"""The kernels of grid_sample and deformable attention, and the records that they read."""
